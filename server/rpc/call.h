#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

#include "server/engine/engine.h"
#include "server/rpc/crew.h"
#include "server/rpc/pending.h"
#include "server/rpc/task.h"
#include "server/rpc/windows.h"
#include "wire/frames.h"
#include "wire/programs.h"

namespace telemat::rpc {

/// One RPC of any kind, as a two-way stream of raw messages. One coroutine drives it, or one
/// for each direction.
class Call {
 public:
  using ByteStream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  Call(Engine& engine, grpc::ServerCompletionQueue& queue, Crew& crew, Windows& windows)
      : engine_(engine), queue_(queue), crew_(crew), windows_(windows) {}

  Engine& engine() const { return engine_; }
  grpc::ServerCompletionQueue& queue() const { return queue_; }
  Crew& crew() const { return crew_; }
  Windows& windows() const { return windows_; }
  const Caller& caller() const { return caller_; }
  const Tenant& tenant() const { return caller_.tenant; }
  const Credentials& credentials() const { return credentials_; }
  grpc::ServerContext& context() { return context_; }
  ByteStream& stream() { return stream_; }

  template <class T>
  Pending<T> pending() const {
    return Pending<T>(queue_);
  }

  /// Gives false at the end of the stream, whether clean or broken. The peer may take any time.
  auto read_whenever(grpc::ByteBuffer& frame) {
    return Queued([this, &frame](void* tag) { stream_.Read(&frame, tag); });
  }

  /// The same, from a peer that must not stall.
  auto read(grpc::ByteBuffer& frame) {
    expect_progress(kReadGrace);
    return read_whenever(frame);
  }

  /// Gives false if the stream is broken.
  auto write(const grpc::ByteBuffer& frame) {
    expect_progress({});
    return Queued([this, &frame](void* tag) { stream_.Write(frame, tag); });
  }

  /// Notes what the caller has shown, once the call has come.
  Status read_credentials();
  /// Then finds out who that is, before the handler starts.
  Status identify();
  /// Cancels the call if the server no longer accepts its credentials. Any thread may call it.
  void cancel_if_revoked();

  /// Reads the one request of a call.
  Task receive(google::protobuf::Message& request, std::size_t most_bytes = SIZE_MAX);

  /// Sets the reply that `finish` sends if all goes well.
  template <class Response>
  Status reply(Response& response) {
    response.set_instance(engine_.instance());
    reply_ = wire::serialize(response);
    return OkStatus();
  }

  Status reply_frame(const grpc::ByteBuffer& frame) {
    reply_ = frame;
    return OkStatus();
  }

  /// Does nothing the second time.
  Task finish(Status status);

  /// For a call that does not end by itself: `end` is called once the server is stopping, which may
  /// be at once. It must not wait, or resume a coroutine on its own thread.
  void on_drain(std::function<void()> end);
  /// Any thread may call it.
  void drain();
  bool draining();

  /// Before the call is requested: makes a cancel count as `drain`, after `on_cancel`. If the
  /// call comes, the result must be awaited before this goes.
  Pending<bool> notice_end();

  /// For a method that `notices_end`: `cancelled` is called once if the call is cancelled, runs out
  /// of time, loses its connection or is revoked, but not for a drain. That may be at once, on any
  /// thread, and even after the handler has returned, so it must own what it uses. No lock is held.
  void on_cancel(std::function<void()> cancelled);

  /// For a method that `notices_end`: a cancel answers `done` if the engine has not. It takes the
  /// place of `on_cancel`.
  template <class T>
  Completion<T> until_cancelled(Completion<T> done) {
    Completion<T> once = [done = std::move(done),
                          answered = std::make_shared<std::atomic<bool>>()](StatusOr<T> result) {
      if (!answered->exchange(true)) done(std::move(result));
    };
    on_cancel([once] { once(error(reason::kCallCancelled, "the call was cancelled")); });
    return once;
  }

  /// Lapses when the call ends, so that the engine can forget a wait that was given up.
  Interest interest() {
    if (alive_ == nullptr) alive_ = std::make_shared<char>();
    return alive_;
  }

  /// The call is about to wait for the engine, which has its own time limits.
  void await_engine() { stall_time_ = Time::max(); }

  /// Breaks the call off, and tells the peer the code and message. Any thread may call it.
  void cancel(const Status& why);

  /// Cancels the call if its peer has kept it waiting too long. Any thread may call it.
  void cancel_if_stalled(Time now);

  /// The most memory that `receive` or `finish` holds while it waits for the peer. Any thread may
  /// ask.
  std::size_t bytes_in_transit() const { return bytes_in_transit_.load(std::memory_order_relaxed); }

 private:
  /// An upload should learn of its stall from the engine, which says more than a cancel can.
  static constexpr std::chrono::seconds kReadGrace{5};

  void expect_progress(Duration grace) {
    stall_time_ = Clock::now() + engine_.limits().transfer_timeout + grace;
  }

  Engine& engine_;
  grpc::ServerCompletionQueue& queue_;
  Crew& crew_;
  Windows& windows_;
  Credentials credentials_;
  Caller caller_;
  grpc::ServerContext context_;
  ByteStream stream_{&context_};
  std::optional<grpc::ByteBuffer> reply_;
  std::atomic<Time> stall_time_ = Time::max();
  std::atomic<std::size_t> bytes_in_transit_ = 0;
  bool finished_ = false;
  std::mutex end_mutex_;
  bool draining_ = false;
  bool cancelled_ = false;
  std::function<void()> on_drain_;
  std::function<void()> on_cancel_;
  Wakeup ended_;
  std::shared_ptr<const void> alive_;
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
  bool is_stream = false;    ///< Counts towards --max-streams.
  bool is_pipeline = false;  ///< Counts towards --max-pipelines.
  bool notices_end = false;  ///< See Call::notice_end.
  bool is_public = false;    ///< It needs no credentials, and has no caller.
  bool is_lookup = false;    ///< It may wait for an id, and no other limit counts it.

  std::string_view service() const {
    const std::string_view all = path;
    return all.substr(1, all.rfind('/') - 1);
  }
};

Task pipeline(Call& call);

std::span<const Method> compute_methods();
std::span<const Method> job_methods();
std::span<const Method> tensor_methods();
std::span<const Method> transfer_methods();
std::span<const Method> status_methods();
std::span<const Method> health_methods();
std::span<const Method> reflection_methods();
std::span<const Method> all_methods();

}  // namespace telemat::rpc
