// The coroutine types that let an RPC read from top to bottom.
#pragma once

#include <coroutine>
#include <exception>
#include <functional>
#include <utility>

#include "core/error.h"

#define CO_RETURN_IF_ERROR(expression) TELEMAT_CHECK_(co_return, expression)
#define CO_ASSIGN_OR_RETURN(target, expression) \
  TELEMAT_ASSIGN_(co_return, TELEMAT_JOIN(result_, __LINE__), target, expression)

namespace telemat::rpc {

/// A coroutine that starts at once and frees itself at its end.
struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    [[noreturn]] void unhandled_exception() { std::terminate(); }
  };
};

/// A coroutine that starts when it is awaited, and gives a status.
class [[nodiscard]] Task {
 public:
  struct promise_type;  // NOLINT(readability-identifier-naming)
  using Handle = std::coroutine_handle<promise_type>;

  struct ResumeCaller : std::suspend_always {
    std::coroutine_handle<> await_suspend(Handle self) noexcept { return self.promise().caller; }
  };

  struct promise_type {
    Status status;
    std::coroutine_handle<> caller;

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    ResumeCaller final_suspend() noexcept { return {}; }
    void return_value(Status result) { status = std::move(result); }
    [[noreturn]] void unhandled_exception() { std::terminate(); }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  Handle await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  Status await_resume() { return std::move(handle_.promise().status); }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

/// Every tag on the completion queue is one of these.
struct Wakeup {
  std::coroutine_handle<> coroutine;
  bool ok = false;
  std::function<void()> instead{};  ///< If set, it is called, and no coroutine is resumed.

  void fire(bool succeeded) {
    ok = succeeded;
    instead ? std::exchange(instead, nullptr)() : coroutine.resume();
  }
};

/// Awaits one gRPC operation, which `start(tag)` begins, and gives whether it succeeded.
template <class Start>
class Queued {
 public:
  explicit Queued(Start start) : start_(std::move(start)) {}

  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> coroutine) {
    wakeup_.coroutine = coroutine;
    // Another thread may resume the coroutine, and so destroy this, before `start` returns.
    const Start start = start_;
    start(&wakeup_);
  }
  bool await_resume() const { return wakeup_.ok; }

 private:
  Start start_;
  Wakeup wakeup_;
};

}  // namespace telemat::rpc
