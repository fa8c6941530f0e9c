#pragma once

#include <deque>

#include "client/src/connection.h"

namespace telemat::detail {

/// Of "HOST:PORT,HOST:PORT". Throws Error if one is empty.
std::string first_address(const std::string& addresses);

/// The servers that self-contained jobs are spread over. Each address has a channel on which gRPC
/// resolves it, watches the health of what it stands for, and takes those in turn. Thread-safe.
class ServerPool {
 public:
  /// It is empty unless `addresses` may stand for several servers.
  ServerPool(const std::string& addresses, const ClientOptions& options);

  bool empty() const { return members_.empty(); }
  std::size_t size() const { return members_.size(); }

  /// If none is connected but some may soon be, waits a moment, so that `next` can tell.
  void await_any(Time until, const std::stop_token& stop) const;

  /// The next in turn that is connected; or else that is not known to be down; or else any.
  const Connection& next() const;

  /// Whether any has ever been connected.
  bool reached() const;

 private:
  std::deque<Connection> members_;
  mutable std::atomic<std::size_t> turn_;
};

}  // namespace telemat::detail
