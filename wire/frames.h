// Messages as gRPC carries them. A chunk's data is never copied into or out of a protobuf.
#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "core/error.h"

namespace telemat::wire {

using Message = google::protobuf::MessageLite;

/// The trailer that holds a serialized Error.
inline constexpr const char* kErrorTrailer = "telemat-error-bin";

/// The number of `data` in both UploadRequest and DownloadResponse.
inline constexpr int kDataField = 3;

inline constexpr std::size_t kSmallestChunkBytes = std::size_t{4} << 10;
inline constexpr std::size_t kDefaultChunkBytes = std::size_t{2} << 20;

grpc::ByteBuffer serialize(const Message& message);
Status parse(const grpc::ByteBuffer& frame, Message& message);

/// Whether a message has over `most` fields, each repeat counted, found without parsing it.
bool has_more_fields(const grpc::ByteBuffer& frame, std::size_t most);

/// `head` followed by `data` as its data field. The bytes are borrowed until gRPC calls
/// `release(context)`, which it does once, on any thread.
grpc::ByteBuffer serialize_chunk(const Message& head, std::span<const std::byte> data,
                                 void (*release)(void*), void* context);

/// The data field of a received chunk, still in the slices that it arrived in.
class Payload {
 public:
  /// Parses all the other fields into `head`.
  static StatusOr<Payload> parse(const grpc::ByteBuffer& frame, Message& head);

  /// What has not been read yet.
  std::size_t size() const { return left_; }

  /// Copies the next bytes, of which there must be enough.
  void read(std::span<std::byte> out);

 private:
  struct Cursor {
    std::size_t slice = 0;
    std::size_t offset = 0;
  };

  /// Passes the next `size` bytes to `visit`, in pieces.
  void take(std::size_t size, const std::function<void(const std::uint8_t*, std::size_t)>& visit);
  bool take_varint(std::uint64_t& value, std::string& raw);

  std::vector<grpc::Slice> slices_;
  Cursor at_;
  std::size_t left_ = 0;
};

}  // namespace telemat::wire
