#include "client/src/status_watch.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "client/src/retry.h"
#include "client/src/stream.h"
#include "telemat/v1/status_service.pb.h"
#include "wire/frames.h"
#include "wire/status.h"

namespace telemat::detail {
namespace {

/// One call of WatchStatus. It has a queue of its own, so that its reader may use the client.
class StatusStream {
 public:
  StatusStream(const Connection& connection, const v1::WatchStatusRequest& request,
               const std::stop_token& stop)
      : connection_(connection), on_stop_(stop, [this] { context_.TryCancel(); }) {
    connection.authorize(context_);
    context_.set_initial_metadata_corked(true);
    call_ = grpc::GenericStub(connection.control())
                .PrepareCall(&context_, "/telemat.v1.StatusService/WatchStatus", &queue_);
    call_->StartCall(nullptr);
    call_->WriteLast(wire::serialize(request), {}, this);
    step();
    call_->Read(&incoming_, this);
  }
  StatusStream(const StatusStream&) = delete;
  StatusStream& operator=(const StatusStream&) = delete;
  ~StatusStream() {
    context_.TryCancel();
    if (reading_) step();
    if (!ended_) finish();
    queue_.Shutdown();
  }

  /// The newest reading that has come, or else the next.
  StatusOr<ServerStatus> read() {
    grpc::ByteBuffer frame;
    for (std::optional<bool> came = reading_ && step(); came; came = step_if_due()) {
      reading_ = *came;
      if (!reading_) break;
      frame.Clear();
      frame.Swap(&incoming_);
      call_->Read(&incoming_, this);
    }
    if (!frame.Valid()) {
      RETURN_IF_ERROR(translate(finish(), context_, connection_, false));
      return error(reason::kNoConnection, "the server at ", connection_.address(),
                   " ended the watch");
    }
    connection_.note_reached();
    v1::WatchStatusResponse response;
    RETURN_IF_ERROR(wire::parse(frame, response));
    return wire::decode(response.status(), response.instance());
  }

 private:
  bool step() {
    void* tag = nullptr;
    bool ok = false;
    return queue_.Next(&tag, &ok) && ok;
  }

  std::optional<bool> step_if_due() {
    void* tag = nullptr;
    bool ok = false;
    const auto soon = std::chrono::system_clock::now() + std::chrono::milliseconds{1};
    if (queue_.AsyncNext(&tag, &ok, soon) != grpc::CompletionQueue::GOT_EVENT) return std::nullopt;
    return ok;
  }

  grpc::Status finish() {
    grpc::Status status;
    call_->Finish(&status, this);
    step();
    ended_ = true;
    return status;
  }

  const Connection& connection_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::ByteBuffer incoming_;
  bool reading_ = true;
  bool ended_ = false;
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace

Status watch_status(const Connection& connection,
                    const std::function<bool(const ServerStatus&)>& show,
                    std::chrono::milliseconds interval, const std::stop_token& stop) {
  v1::WatchStatusRequest request;
  *request.mutable_interval() = google::protobuf::util::TimeUtil::MillisecondsToDuration(
      std::clamp<std::chrono::milliseconds>(interval, {}, std::chrono::days{1}).count());
  for (std::optional<Retry> retry;;) {
    StatusStream stream(connection, request, stop);
    StatusOr<ServerStatus> reading;
    while ((reading = stream.read()).ok() && !stop.stop_requested()) {
      retry.reset();
      if (!show(*reading)) return OkStatus();
    }
    if (!retry) retry.emplace(connection);
    Status failure = reading.status();
    if (!retry->again(failure, stop)) return stop.stop_requested() ? OkStatus() : failure;
  }
}

}  // namespace telemat::detail
