#pragma once

#include <chrono>
#include <future>
#include <stop_token>
#include <utility>

namespace telemat {

/// A result on its way. Dropping it unread cancels the call.
template <class T>
class Future {
 public:
  Future(std::future<T> result, std::stop_source stop)
      : result_(std::move(result)), stop_(std::move(stop)) {}
  Future(Future&&) noexcept = default;
  Future& operator=(Future other) noexcept {
    std::swap(result_, other.result_);
    std::swap(stop_, other.stop_);
    return *this;
  }
  ~Future() { cancel(); }

  /// Waits for the result, or throws its Error. Call it once.
  T get() { return result_.get(); }

  /// Whether `get` would return at once, after waiting up to `timeout` for that.
  bool ready(std::chrono::nanoseconds timeout = {}) const {
    return result_.wait_for(timeout) == std::future_status::ready;
  }

  /// Stops waiting for the server: `get` throws kCancelled unless the result has come already.
  void cancel() { stop_.request_stop(); }

 private:
  std::future<T> result_;
  std::stop_source stop_;
};

}  // namespace telemat
