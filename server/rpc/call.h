#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include <atomic>
#include <optional>
#include <string_view>

#include "server/engine/engine.h"
#include "server/rpc/pending.h"
#include "server/rpc/task.h"
#include "wire/frames.h"
#include "wire/programs.h"

namespace telemat::rpc {

/// One RPC of any kind, as a two-way stream of raw messages. One coroutine drives it.
class Call {
 public:
  using ByteStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  Call(Engine& engine, grpc::ServerCompletionQueue& queue) : engine_(engine), queue_(queue) {}

  Engine& engine() const { return engine_; }
  const Tenant& tenant() const { return tenant_; }
  grpc::ServerContext& context() { return context_; }
  ByteStream& stream() { return stream_; }

  template <class T>
  Pending<T> pending() const {
    return Pending<T>(queue_);
  }

  /// Gives false at the end of the stream, whether clean or broken.
  auto read(grpc::ByteBuffer& frame) {
    expect_progress(kReadGrace);
    return Queued([this, &frame](void* tag) { stream_.Read(&frame, tag); });
  }

  /// Gives false if the stream is broken.
  auto write(const grpc::ByteBuffer& frame) {
    expect_progress({});
    return Queued([this, &frame](void* tag) { stream_.Write(frame, tag); });
  }

  /// Reads the one request of a call.
  Task receive(google::protobuf::Message& request);

  /// Sets the reply that `finish` sends if all goes well.
  template <class Response>
  Status reply(Response& response) {
    response.set_instance(engine_.instance());
    reply_ = wire::serialize(response);
    return OkStatus();
  }

  Task finish(Status status);

  /// The call is about to wait for the engine, which has its own time limits.
  void await_engine() { stall_time_ = Time::max(); }

  /// Cancels the call if its peer has kept it waiting too long. Any thread may call it.
  void cancel_if_stalled(Time now);

 private:
  /// An upload should learn of its stall from the engine, which says more than a cancel can.
  static constexpr std::chrono::seconds kReadGrace{5};

  void expect_progress(Duration grace) {
    stall_time_ = Clock::now() + engine_.limits().transfer_timeout + grace;
  }

  Engine& engine_;
  grpc::ServerCompletionQueue& queue_;
  Tenant tenant_ = "default";
  grpc::ServerContext context_;
  ByteStream stream_{&context_};
  std::optional<grpc::ByteBuffer> reply_;
  std::atomic<Time> stall_time_ = Time::max();
};

/// Serves a call that the engine answers without waiting.
template <class Request, class Response, Status (*kAnswer)(Call&, const Request&, Response&)>
Task immediate(Call& call) {
  Request request;
  const Status status = co_await call.receive(request);
  CO_RETURN_IF_ERROR(status);
  Response response;
  CO_RETURN_IF_ERROR(kAnswer(call, request, response));
  co_return call.reply(response);
}

struct Method {
  const char* path;
  Task (*handler)(Call&);
  bool is_stream = false;  ///< Counts towards --max-streams.
};

std::span<const Method> compute_methods();
std::span<const Method> tensor_methods();
std::span<const Method> transfer_methods();
std::span<const Method> status_methods();

}  // namespace telemat::rpc
