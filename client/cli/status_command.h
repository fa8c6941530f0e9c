#pragma once

#include "telemat/client.h"

namespace telemat::cli {

struct StatusOptions {
  bool watch = false;
  std::chrono::milliseconds interval{1000};
};

/// A watch goes on until the server is lost or standard output is closed.
void show_status(const Client& client, const StatusOptions& options, bool as_json);

}  // namespace telemat::cli
