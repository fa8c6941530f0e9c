#include "server/rpc/call.h"

#include "wire/errors.h"

namespace telemat::rpc {

Task Call::receive(google::protobuf::Message& request) {
  grpc::ByteBuffer frame;
  const bool arrived = co_await read(frame);
  await_engine();
  if (!arrived) co_return error(reason::kBadRequest, "the call has no request");
  CO_RETURN_IF_ERROR(wire::parse(frame, request));
  co_return wire::check_known(request);
}

Task Call::finish(Status status) {
  if (std::exchange(finished_, true)) co_return status;
  v1::Error details;
  if (!status.ok()) {
    wire::encode(status, engine_.instance(), details);
    context_.AddTrailingMetadata(wire::kErrorTrailer, details.SerializeAsString());
  }
  const grpc::Status result(static_cast<grpc::StatusCode>(status.code()), details.message());
  expect_progress({});
  Queued sent([this, &result](void* tag) {
    if (result.ok() && reply_) {
      stream_.WriteAndFinish(*reply_, {}, result, tag);
    } else {
      stream_.Finish(result, tag);
    }
  });
  co_await sent;
  co_return status;
}

void Call::on_drain(std::function<void()> end) {
  const std::scoped_lock lock(drain_mutex_);
  on_drain_ = std::move(end);
  if (draining_) on_drain_();
}

void Call::drain() {
  const std::scoped_lock lock(drain_mutex_);
  if (!std::exchange(draining_, true) && on_drain_) on_drain_();
}

bool Call::draining() {
  const std::scoped_lock lock(drain_mutex_);
  return draining_;
}

Pending<bool> Call::notice_end() {
  Pending<bool> end = pending<bool>();
  ended_.instead = [this, done = end.completion()] {
    drain();
    done(true);
  };
  context_.AsyncNotifyWhenDone(&ended_);
  return end;
}

void Call::cancel_if_stalled(Time now) {
  if (now >= stall_time_.load()) context_.TryCancel();
}

}  // namespace telemat::rpc
