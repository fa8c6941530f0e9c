#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <future>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace telemat {

namespace detail {

/// A read that is under way. Thread-safe. It writes no memory once it has gone.
class Pending {
 public:
  virtual ~Pending() = default;
  virtual bool ready(std::chrono::nanoseconds timeout) = 0;
  /// Waits until the memory is filled, or throws.
  virtual void finish() = 0;
  virtual void cancel() = 0;
};

/// What is filled to give a `T`: the same, except that a vector of bool has no array.
template <class T>
using Stored =
    std::conditional_t<std::is_same_v<T, std::vector<bool>>, std::vector<std::uint8_t>, T>;

template <class T>
T from_stored(Stored<T> stored) {
  if constexpr (std::is_same_v<T, Stored<T>>) {
    return stored;
  } else {
    return T(stored.begin(), stored.end());
  }
}

}  // namespace detail

/// A result on its way. Dropping it unread cancels its job.
template <class T>
class Future {
 public:
  Future(Future&&) noexcept = default;
  Future& operator=(Future other) noexcept {
    std::swap(value_, other.value_);
    std::swap(failure_, other.failure_);
    std::swap(pending_, other.pending_);
    return *this;
  }
  ~Future() = default;

  /// Waits for the result, or throws its Error. Call it once.
  T get() {
    if (failure_ != nullptr) std::rethrow_exception(failure_);
    pending().finish();
    return detail::from_stored<T>(std::move(value_));
  }

  /// Whether `get` would return at once, after waiting up to `timeout` for that.
  bool ready(std::chrono::nanoseconds timeout = {}) const {
    return failure_ != nullptr || pending().ready(timeout);
  }

  /// Has the server drop the job: `get` throws kCancelled unless the result has come already.
  void cancel() {
    if (pending_ != nullptr) pending_->cancel();
  }

 private:
  friend class Client;
  friend class Tensor;

  /// `start` makes room in the value, in memory that moves with it, and starts to fill that.
  template <class Start>
    requires std::is_invocable_v<const Start&, detail::Stored<T>&>
  explicit Future(const Start& start) {
    try {
      pending_ = start(value_);
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  detail::Pending& pending() const {
    if (pending_ == nullptr) throw std::future_error(std::future_errc::no_state);
    return *pending_;
  }

  detail::Stored<T> value_;
  std::exception_ptr failure_;
  std::unique_ptr<detail::Pending> pending_;  ///< Last, so that it goes before the value.
};

}  // namespace telemat
