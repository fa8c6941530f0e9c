#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub.h>

#include <optional>

#include "client/src/connection.h"

namespace telemat::detail {

/// One call with raw messages, driven by one thread. Each step waits for its result.
class Stream {
 public:
  Stream(const Connection& connection, const CallOptions& options);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() = default;

  /// A whole call of one message each way.
  Status exchange(const char* method, const grpc::ByteBuffer& request, grpc::ByteBuffer& response);

  /// Starts a streaming call on a bulk channel. Every path must then reach `finish`.
  void open(const char* method, std::size_t channel);
  /// Each gives false once the stream has ended; `finish` tells why.
  bool write(const grpc::ByteBuffer& frame);
  bool close_writing();
  bool read(grpc::ByteBuffer& frame);
  void cancel() { context_.TryCancel(); }
  Status finish();

 private:
  struct Cancel {
    Stream* stream;
    void operator()() const { stream->cancel(); }
  };

  /// Whether the one operation under way finished within the time that is worth polling for.
  bool poll();
  bool wait();
  Status translate(const grpc::Status& status) const;

  const Connection& connection_;
  /// The thread's own, which is empty between operations. Making one for each call would cost time.
  grpc::CompletionQueue& queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  bool started_ = false;
  std::stop_callback<Cancel> on_stop_;
};

}  // namespace telemat::detail
