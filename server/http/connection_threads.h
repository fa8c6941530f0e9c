#pragma once

#include <httplib.h>

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

namespace telemat::http {

/// Gives each connection a thread. The library's own pool has as few as eight, and as many slow
/// peers would keep a supervisor's probe waiting until it restarted the server.
class ConnectionThreads final : public httplib::TaskQueue {
 public:
  /// Further connections wait to be accepted.
  static constexpr std::size_t kMostThreads = 512;
  /// Newer releases of the library ask whether the connection was taken.
  using Taken = decltype(std::declval<httplib::TaskQueue>().enqueue({}));

  Taken enqueue(std::function<void()> serve) override;
  void shutdown() override;

 private:
  using Threads = std::list<std::jthread>;

  std::mutex mutex_;
  std::condition_variable one_ended_;
  Threads serving_;
  Threads ended_;
};

}  // namespace telemat::http
