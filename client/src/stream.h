// Calls with raw messages. Each runs on its thread's own completion queue, since making one for
// each call would cost time.
#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub.h>

#include <optional>

#include "client/src/connection.h"

namespace telemat::detail {

/// How a call ended, with the server's own Error if it sent one. A cancel that did not come from
/// here is a lost connection: gRPC ends the calls that reach a server as it shuts down with one.
Status translate(const grpc::Status& status, const grpc::ClientContext& context,
                 const Connection& connection, bool cancelled_here);

/// A whole call of one message each way, on the control channel, that `options.until` alone limits.
/// The thread must have no Stream.
Status call_once(const Connection& connection, const char* method, const grpc::ByteBuffer& request,
                 grpc::ByteBuffer& response, const CallOptions& options);

/// A streaming call. One thread drives all that it has made, and only `next` waits. The call starts
/// with its first write, and must then be kept until it has ended.
class Stream {
 public:
  struct Event {
    enum class Kind : std::uint8_t { kWritten, kMessage, kEnded };

    Stream* stream = nullptr;
    Kind kind = Kind::kEnded;
    grpc::ByteBuffer message{};
  };

  /// Waits for something to happen to one of this thread's streams. A write that fails is not
  /// reported, but its stream ends. Returns false if nothing has happened within `patience`.
  static bool next(Event& event, std::optional<std::chrono::milliseconds> patience);

  Stream(const Connection& connection, const Link& link, const char* method,
         const std::stop_token& stop);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() = default;

  bool writable() const { return open_ && !writing_; }
  /// The stream must be writable.
  void write(const grpc::ByteBuffer& frame, bool last);
  /// Does nothing unless the stream is writable.
  void close_writing();
  void cancel() {
    cancelled_ = true;
    context_.TryCancel();
  }

  /// Once it has ended: how, and which server process refused it, if one did.
  Status status() const { return translate(status_, context_, connection_, cancelled_); }
  std::string refuser() const;

 private:
  enum class Step : std::uint8_t { kWrite, kClose, kRead, kFinish };
  struct Tag {
    Stream* stream;
    Step step;
  };
  struct Cancel {
    Stream* stream;
    void operator()() const { stream->cancel(); }
  };

  /// Whether the end of `step` makes an event.
  bool completed(Step step, bool ok, Event& event);

  const Connection& connection_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  Tag write_{this, Step::kWrite};
  Tag close_{this, Step::kClose};
  Tag read_{this, Step::kRead};
  Tag finish_{this, Step::kFinish};
  std::atomic<bool> cancelled_ = false;
  bool open_ = true;
  bool writing_ = false;
  bool reading_ = false;
  grpc::ByteBuffer incoming_;
  grpc::Status status_;
  std::stop_callback<Cancel> on_stop_;
};

}  // namespace telemat::detail
