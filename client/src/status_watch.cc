#include "client/src/status_watch.h"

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
  StatusStream(const Connection& connection, const v1::WatchStatusRequest& request)
      : connection_(connection) {
    connection.authorize(context_);
    context_.set_initial_metadata_corked(true);
    call_ = grpc::GenericStub(connection.control())
                .PrepareCall(&context_, "/telemat.v1.StatusService/WatchStatus", &queue_);
    call_->StartCall(nullptr);
    call_->WriteLast(wire::serialize(request), {}, this);
    step();
  }
  StatusStream(const StatusStream&) = delete;
  StatusStream& operator=(const StatusStream&) = delete;
  ~StatusStream() {
    context_.TryCancel();
    if (!ended_) finish();
    queue_.Shutdown();
  }

  StatusOr<ServerStatus> read() {
    grpc::ByteBuffer frame;
    call_->Read(&frame, this);
    if (!step()) {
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
  bool ended_ = false;
};

}  // namespace

Status watch_status(const Connection& connection,
                    const std::function<bool(const ServerStatus&)>& show,
                    std::chrono::milliseconds interval) {
  v1::WatchStatusRequest request;
  request.set_interval_ms(std::clamp<std::int64_t>(interval.count(), 1, UINT32_MAX));
  for (std::optional<Retry> retry;;) {
    StatusStream stream(connection, request);
    StatusOr<ServerStatus> reading;
    while ((reading = stream.read()).ok()) {
      retry.reset();
      if (!show(*reading)) return OkStatus();
    }
    if (!retry) retry.emplace(connection);
    if (Status failure = reading.status(); !retry->again(failure)) return failure;
  }
}

}  // namespace telemat::detail
