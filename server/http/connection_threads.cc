#include "server/http/connection_threads.h"

#include <system_error>

namespace telemat::http {

ConnectionThreads::Taken ConnectionThreads::enqueue(std::function<void()> serve) {
  std::unique_lock lock(mutex_);
  one_ended_.wait(lock, [&] { return serving_.size() < kMostThreads; });
  ended_.clear();
  const auto own = serving_.emplace(serving_.end());
  try {
    *own = std::jthread([this, own, serve] {
      serve();
      const std::scoped_lock ending(mutex_);
      ended_.splice(ended_.end(), serving_, own);
      one_ended_.notify_all();
    });
  } catch (const std::system_error&) {
    // The system has no thread to spare.
    serving_.erase(own);
    lock.unlock();
    serve();
  }
  return static_cast<Taken>(true);
}

void ConnectionThreads::shutdown() {
  std::unique_lock lock(mutex_);
  one_ended_.wait(lock, [&] { return serving_.empty(); });
  ended_.clear();
}

}  // namespace telemat::http
