#pragma once

#include <string>

namespace telemat {

/// Sends the log to standard error, as text or as one JSON object a line.
void start_logging(bool json, const std::string& level);

}  // namespace telemat
