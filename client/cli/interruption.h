#pragma once

#include <csignal>
#include <thread>

#include "telemat/client.h"

namespace telemat::cli {

/// Closes a client before SIGINT, SIGTERM or SIGHUP ends the process. The server would otherwise
/// run a job that keeps a tensor until the lease lapsed. A second signal ends the process at once.
class Interruption {
 public:
  /// Blocks those signals unless they are ignored, so it must be made before any thread starts.
  Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  /// Does not return if a signal has come.
  ~Interruption();

  /// To be called once.
  void watch(const Client& client);

 private:
  sigset_t signals_{};
  int arrivals_ = -1;  ///< A signalfd.
  int bell_ = -1;      ///< An eventfd, which ends the watch.
  std::thread watcher_;
};

}  // namespace telemat::cli
