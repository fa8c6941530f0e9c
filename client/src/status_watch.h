#pragma once

#include "client/src/connection.h"

namespace telemat::detail {

/// As Client::watch_status.
Status watch_status(const Connection& connection,
                    const std::function<bool(const ServerStatus&)>& show,
                    std::chrono::milliseconds interval, const std::stop_token& stop);

}  // namespace telemat::detail
