#include "wire/frames.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace telemat::wire {
namespace {

using google::protobuf::io::CodedOutputStream;

enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr std::uint32_t kDataTag = kDataField << 3 | kDelimited;

Status malformed(const Message& message) {
  return error(reason::kBadRequest, "the bytes are not a valid ", message.GetTypeName());
}

/// `message`, with `extra` more bytes after it for the caller to fill.
grpc::Slice serialize_with_room(const Message& message, std::size_t extra) {
  grpc::Slice slice(message.ByteSizeLong() + extra);
  std::ignore = message.SerializeWithCachedSizesToArray(const_cast<std::uint8_t*>(slice.begin()));
  return slice;
}

}  // namespace

grpc::ByteBuffer serialize(const Message& message) {
  const grpc::Slice slice = serialize_with_room(message, 0);
  return {&slice, 1};
}

Status parse(const grpc::ByteBuffer& frame, Message& message) {
  grpc::Slice slice;
  if ((frame.TrySingleSlice(&slice).ok() || frame.DumpToSingleSlice(&slice).ok()) &&
      message.ParseFromArray(slice.begin(), static_cast<int>(slice.size()))) {
    return OkStatus();
  }
  return malformed(message);
}

bool has_more_fields(const grpc::ByteBuffer& frame, std::size_t most) {
  using google::protobuf::internal::WireFormatLite;
  if (frame.Length() / 2 <= most) return false;
  grpc::ByteBuffer view = frame;
  grpc::ProtoBufferReader reader(&view);
  google::protobuf::io::CodedInputStream input(&reader);
  for (std::size_t count = 0; count <= most; ++count) {
    const std::uint32_t tag = input.ReadTag();
    if (tag == 0 || !WireFormatLite::SkipField(&input, tag)) return false;
  }
  return true;
}

grpc::ByteBuffer serialize_chunk(const Message& head, std::span<const std::byte> data,
                                 void (*release)(void*), void* context) {
  const std::size_t prefix = 1 + CodedOutputStream::VarintSize64(data.size());
  const std::array slices{
      serialize_with_room(head, prefix),
      grpc::Slice(const_cast<std::byte*>(data.data()), data.size(), release, context)};
  auto* at = const_cast<std::uint8_t*>(slices[0].end() - prefix);
  at = CodedOutputStream::WriteTagToArray(kDataTag, at);
  std::ignore = CodedOutputStream::WriteVarint64ToArray(data.size(), at);
  return {slices.data(), slices.size()};
}

StatusOr<Payload> Payload::parse(const grpc::ByteBuffer& frame, Message& head) {
  Payload payload;
  if (!frame.Dump(&payload.slices_).ok()) return malformed(head);
  payload.left_ = frame.Length();
  std::string others;
  Cursor data;
  std::size_t data_size = 0;
  while (payload.left_ > 0) {
    const std::size_t field_start = others.size();
    std::uint64_t tag = 0;
    std::uint64_t size = 0;
    if (!payload.take_varint(tag, others)) return malformed(head);
    const std::uint64_t type = tag & 7;
    if (type == kFixed32 || type == kFixed64) {
      size = type == kFixed32 ? 4 : 8;
    } else if ((type != kVarint && type != kDelimited) || !payload.take_varint(size, others)) {
      return malformed(head);
    }
    if (type == kVarint) continue;
    if (size > payload.left_) return malformed(head);
    if (tag == kDataTag) {
      others.resize(field_start);
      data = payload.at_;
      data_size = size;
    }
    payload.take(size, [&](const std::uint8_t* bytes, std::size_t count) {
      if (tag != kDataTag) others.append(reinterpret_cast<const char*>(bytes), count);
    });
  }
  if (!head.ParseFromString(others)) return malformed(head);
  payload.at_ = data;
  payload.left_ = data_size;
  return payload;
}

void Payload::read(std::span<std::byte> out) {
  std::byte* to = out.data();
  take(out.size(), [&](const std::uint8_t* bytes, std::size_t count) {
    std::memcpy(to, bytes, count);
    to += count;
  });
}

void Payload::take(std::size_t size,
                   const std::function<void(const std::uint8_t*, std::size_t)>& visit) {
  left_ -= size;
  while (size > 0) {
    const grpc::Slice& slice = slices_[at_.slice];
    const std::size_t count = std::min(size, slice.size() - at_.offset);
    if (count > 0) visit(slice.begin() + at_.offset, count);
    size -= count;
    at_.offset += count;
    if (at_.offset == slice.size()) at_ = {at_.slice + 1, 0};
  }
}

bool Payload::take_varint(std::uint64_t& value, std::string& raw) {
  value = 0;
  for (int shift = 0; shift < 64 && left_ > 0; shift += 7) {
    std::uint8_t byte = 0;
    take(1, [&](const std::uint8_t* next, std::size_t) { byte = *next; });
    raw.push_back(static_cast<char>(byte));
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

}  // namespace telemat::wire
