#include <array>

#include "server/rpc/call.h"
#include "wire/jobs.h"
#include "wire/status.h"

namespace telemat::rpc {
namespace {

/// A stop does not wait for a watcher that has left a reading unread for this long.
constexpr std::chrono::seconds kStalledWatch{1};
/// A watch keeps its request for as long as it likes.
constexpr std::size_t kLargestWatchRequest = 4096;

Status get_status(Call& call, const v1::GetStatusRequest& /*request*/,
                  v1::GetStatusResponse& response) {
  wire::encode(call.engine().status(call.caller()), *response.mutable_status());
  return OkStatus();
}

/// The pauses of one call, which any thread may end for good.
class Pauses {
 public:
  /// `tag` comes out of the queue after `time`, or as failed once `end` has been called.
  void start(grpc::CompletionQueue& queue, std::chrono::milliseconds time, void* tag) {
    const std::scoped_lock lock(mutex_);
    alarm_.emplace().Set(&queue, std::chrono::system_clock::now() + time, tag);
    if (ended_) alarm_->Cancel();
  }

  void end() {
    const std::scoped_lock lock(mutex_);
    ended_ = true;
    if (alarm_) alarm_->Cancel();
  }

 private:
  std::mutex mutex_;
  std::optional<grpc::Alarm> alarm_;
  bool ended_ = false;
};

StatusOr<grpc::ByteBuffer> status_frame(Call& call) {
  // It may have ceased to be an admin since the call began.
  ASSIGN_OR_RETURN(const Caller caller, call.engine().access().identify(call.credentials()));
  v1::WatchStatusResponse response;
  response.set_instance(call.engine().instance());
  wire::encode(call.engine().status(caller), *response.mutable_status());
  return wire::serialize(response);
}

StatusOr<std::chrono::milliseconds> interval_of(const v1::WatchStatusRequest& request) {
  using namespace std::chrono_literals;
  if (!request.has_interval()) return 1000ms;
  const Duration asked = wire::decode_timeout(request.interval()).value_or(Duration{});
  if (asked >= 100ms && asked <= 1h) return std::chrono::ceil<std::chrono::milliseconds>(asked);
  return error(reason::kBadValue, "a watch's interval must be from 100 ms to an hour");
}

Task watch_status(Call& call) {
  v1::WatchStatusRequest request;
  const Status status = co_await call.receive(request, kLargestWatchRequest);
  CO_RETURN_IF_ERROR(status);
  CO_ASSIGN_OR_RETURN(const std::chrono::milliseconds interval, interval_of(request));
  const Status stopping = error(reason::kStopping, "the server is stopping");
  const auto pauses = std::make_shared<Pauses>();
  const auto stalls_at = std::make_shared<std::atomic<Time>>(Time::max());
  call.on_drain([&call, pauses, stalls_at, stopping] {
    pauses->end();
    if (Clock::now() > stalls_at->load()) call.cancel(stopping);
  });
  while (!call.draining()) {
    CO_ASSIGN_OR_RETURN(const grpc::ByteBuffer frame, status_frame(call));
    *stalls_at = Clock::now() + kStalledWatch;
    const bool open = co_await call.write(frame);
    *stalls_at = Time::max();
    call.await_engine();
    if (!open) co_return error(reason::kCallCancelled, "the watcher went away");
    Queued pause([&](void* tag) {
      // The coroutine may have gone on, and ended, before `start` returns.
      std::shared_ptr(pauses)->start(call.queue(), interval, tag);
    });
    co_await pause;
  }
  co_return stopping;
}

}  // namespace

std::span<const Method> status_methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"/telemat.v1.StatusService/GetStatus",
       immediate<v1::GetStatusRequest, v1::GetStatusResponse, get_status>},
      {.path = "/telemat.v1.StatusService/WatchStatus",
       .handler = watch_status,
       .is_pipeline = true,
       .notices_end = true},
  });
  return kMethods;
}

}  // namespace telemat::rpc
