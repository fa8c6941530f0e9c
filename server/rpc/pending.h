#pragma once

#include <grpcpp/alarm.h>

#include <atomic>
#include <memory>
#include <optional>

#include "core/request.h"
#include "server/rpc/task.h"

namespace telemat::rpc {

/// An answer from the engine that a coroutine may await, once, or drop. If it has already come,
/// awaiting costs nothing. Otherwise the coroutine resumes on one of the queue's threads, so that
/// no bulk socket work lands on the thread that polls the devices.
template <class T>
class Pending {
 public:
  explicit Pending(grpc::CompletionQueue& queue) : shared_(std::make_shared<Shared>()) {
    shared_->queue = &queue;
  }

  /// If `is_light` holds for the answer, the coroutine resumes where the answer comes, which saves
  /// a wake-up.
  Completion<T> completion(bool (*is_light)(const T&) = nullptr) const {
    return [shared = shared_, is_light](StatusOr<T> result) {
      const bool light = is_light != nullptr && result.ok() && is_light(*result);
      shared->result.emplace(std::move(result));
      if (!shared->one_side_here.exchange(true)) return;
      if (light) return shared->wakeup.coroutine.resume();
      // Cancelling queues the tag at once, where an expired deadline would go by way of a timer.
      grpc::Alarm& alarm = shared->alarm.emplace();
      alarm.Set(shared->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), &shared->wakeup);
      alarm.Cancel();
    };
  }

  bool await_ready() const { return shared_->one_side_here; }
  bool await_suspend(std::coroutine_handle<> coroutine) {
    shared_->wakeup.coroutine = coroutine;
    return !shared_->one_side_here.exchange(true);
  }
  StatusOr<T> await_resume() { return *std::move(shared_->result); }

 private:
  struct Shared {
    grpc::CompletionQueue* queue = nullptr;
    std::atomic<bool> one_side_here = false;
    std::optional<StatusOr<T>> result;
    Wakeup wakeup;
    std::optional<grpc::Alarm> alarm;
  };

  std::shared_ptr<Shared> shared_;
};

}  // namespace telemat::rpc
