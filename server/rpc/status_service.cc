#include <array>

#include "server/rpc/call.h"
#include "wire/status.h"

namespace telemat::rpc {
namespace {

constexpr std::uint32_t kDefaultIntervalMs = 1000;
constexpr std::uint32_t kShortestIntervalMs = 100;
constexpr std::uint32_t kLongestIntervalMs = 3'600'000;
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

grpc::ByteBuffer status_frame(Call& call) {
  v1::WatchStatusResponse response;
  response.set_instance(call.engine().instance());
  wire::encode(call.engine().status(call.caller()), *response.mutable_status());
  return wire::serialize(response);
}

Task watch_status(Call& call) {
  v1::WatchStatusRequest request;
  const Status status = co_await call.receive(request, kLargestWatchRequest);
  CO_RETURN_IF_ERROR(status);
  const std::uint32_t asked =
      request.interval_ms() == 0 ? kDefaultIntervalMs : request.interval_ms();
  if (asked < kShortestIntervalMs || asked > kLongestIntervalMs) {
    co_return error(reason::kBadValue, "a watch's interval must be from 100 ms to an hour, not ",
                    asked, " ms");
  }
  const auto pauses = std::make_shared<Pauses>();
  call.on_drain([pauses] { pauses->end(); });
  while (!call.draining()) {
    const grpc::ByteBuffer frame = status_frame(call);
    const bool open = co_await call.write(frame);
    call.await_engine();
    if (!open) co_return error(reason::kCallCancelled, "the watcher went away");
    Queued pause([&](void* tag) {
      // The coroutine may have gone on, and ended, before `start` returns.
      std::shared_ptr(pauses)->start(call.queue(), std::chrono::milliseconds{asked}, tag);
    });
    co_await pause;
  }
  co_return error(reason::kStopping, "the server is stopping");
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
