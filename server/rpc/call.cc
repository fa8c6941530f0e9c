#include "server/rpc/call.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security_constants.h>

#include "wire/errors.h"

namespace telemat::rpc {

Status Call::read_credentials() {
  const auto [first, last] = context_.client_metadata().equal_range("authorization");
  if (first != last) {
    if (std::next(first) != last) {
      return error(reason::kBadCredentials, "the call has several authorization headers");
    }
    ASSIGN_OR_RETURN(credentials_.token,
                     token_in_header({first->second.data(), first->second.size()}));
  } else if (engine_.access().rules()->trusts_certificates()) {
    // The handshake fails for a certificate that the CA has not signed.
    const std::shared_ptr<const grpc::AuthContext> peer = context_.auth_context();
    if (peer == nullptr || peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty()) {
      return OkStatus();
    }
    const auto names = peer->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
    credentials_.subject = names.empty() ? "" : std::string(names[0].data(), names[0].size());
  }
  return OkStatus();
}

Status Call::identify() {
  ASSIGN_OR_RETURN(caller_, engine_.access().identify(credentials_));
  return OkStatus();
}

void Call::cancel_if_revoked() {
  const StatusOr<Caller> now = engine_.access().identify(credentials_);
  if (!now.ok() || now->tenant != caller_.tenant) cancel(token_revoked());
}

Task Call::receive(google::protobuf::Message& request, std::size_t most_bytes) {
  grpc::ByteBuffer frame;
  // gRPC does not tell a message's size until it is whole.
  bytes_in_transit_.store(engine_.limits().max_message, std::memory_order_relaxed);
  const bool arrived = co_await read(frame);
  bytes_in_transit_.store(0, std::memory_order_relaxed);
  await_engine();
  if (!arrived) co_return error(reason::kBadRequest, "the call has no request");
  if (frame.Length() > most_bytes) {
    co_return error(reason::kBadRequest, "this request may have at most ", most_bytes, " bytes");
  }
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
  if (reply_) bytes_in_transit_.store(reply_->Length(), std::memory_order_relaxed);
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
  const std::scoped_lock lock(end_mutex_);
  on_drain_ = std::move(end);
  if (draining_) on_drain_();
}

void Call::drain() {
  const std::scoped_lock lock(end_mutex_);
  if (!std::exchange(draining_, true) && on_drain_) on_drain_();
}

bool Call::draining() {
  const std::scoped_lock lock(end_mutex_);
  return draining_;
}

Pending<bool> Call::notice_end() {
  Pending<bool> end = pending<bool>();
  ended_.instead = [this, done = end.completion([](const bool&) { return true; })] {
    if (context_.IsCancelled()) {
      std::unique_lock lock(end_mutex_);
      cancelled_ = true;
      const std::function<void()> cancelled = std::exchange(on_cancel_, nullptr);
      lock.unlock();
      if (cancelled) cancelled();
      drain();
    }
    done(true);
  };
  context_.AsyncNotifyWhenDone(&ended_);
  return end;
}

void Call::on_cancel(std::function<void()> cancelled) {
  std::unique_lock lock(end_mutex_);
  if (!cancelled_) {
    on_cancel_ = std::move(cancelled);
    return;
  }
  lock.unlock();
  cancelled();
}

void Call::cancel(const Status& why) {
  grpc_call_cancel_with_status(context_.c_call(), static_cast<grpc_status_code>(why.code()),
                               std::string(why.message()).c_str(), nullptr);
}

void Call::cancel_if_stalled(Time now) {
  if (now >= stall_time_.load()) context_.TryCancel();
}

}  // namespace telemat::rpc
