#include "server/rpc/call.h"

#include <google/protobuf/util/time_util.h>

#include "telemat/v1/error.pb.h"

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
  // Metadata is limited to a few KiB, and the message travels in it twice.
  constexpr std::size_t kLongestMessage = 1500;
  const std::string message(status.message().substr(0, kLongestMessage));
  const grpc::Status result(static_cast<grpc::StatusCode>(status.code()), message);
  if (!status.ok()) {
    v1::Error details;
    details.set_reason(reason_of(status));
    details.set_message(message);
    details.set_instance(engine_.instance());
    if (const auto delay = retry_delay_of(status)) {
      *details.mutable_retry_delay() =
          google::protobuf::util::TimeUtil::MillisecondsToDuration(delay->count());
    }
    context_.AddTrailingMetadata(wire::kErrorTrailer, details.SerializeAsString());
  }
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

void Call::cancel_if_stalled(Time now) {
  if (now >= stall_time_.load()) context_.TryCancel();
}

}  // namespace telemat::rpc
