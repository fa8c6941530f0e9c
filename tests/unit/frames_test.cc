#include "wire/frames.h"

#include <gtest/gtest.h>

#include "telemat/v1/tensor_service.pb.h"
#include "tests/support/expect.h"
#include "wire/chunk_pace.h"

namespace telemat::testing {
namespace {

grpc::ByteBuffer in_slices(const std::string& bytes, std::size_t size) {
  std::vector<grpc::Slice> slices;
  for (std::size_t at = 0; at < bytes.size(); at += size)
    slices.emplace_back(bytes.substr(at, size));
  return {slices.data(), slices.size()};
}

v1::DownloadResponse sample() {
  v1::DownloadResponse message;
  message.set_offset(1'000'000);
  message.mutable_info()->set_name("after the data");
  for (int i = 0; i < 300; ++i) message.mutable_data()->push_back(static_cast<char>(i));
  return message;
}

TEST(Frames, APayloadIsFoundWhereverTheSlicesEnd) {
  const v1::DownloadResponse message = sample();
  for (std::size_t size = 1; size < 40; ++size) {
    v1::DownloadResponse head;
    auto payload = must(wire::Payload::parse(in_slices(message.SerializeAsString(), size), head));
    head.mutable_data()->resize(payload.size());
    const auto out = std::as_writable_bytes(std::span{*head.mutable_data()});
    payload.read(out.first(7));
    payload.read(out.subspan(7));
    ASSERT_EQ(head.SerializeAsString(), message.SerializeAsString());
  }
}

TEST(Frames, ACutMessageIsRefusedExactlyWhenProtobufRefusesIt) {
  const std::string whole = sample().SerializeAsString();
  for (std::size_t size = 1; size < whole.size(); ++size) {
    v1::DownloadResponse head;
    const bool valid = head.ParseFromString(whole.substr(0, size));
    ASSERT_EQ(wire::Payload::parse(in_slices(whole.substr(0, size), 5), head).ok(), valid) << size;
  }
}

TEST(Frames, ABorrowedChunkIsAnOrdinaryMessageAndIsReturnedOnce) {
  const std::string data(1000, 'x');
  int returned = 0;
  v1::UploadRequest message;
  message.set_offset(5);
  {
    const grpc::ByteBuffer frame = wire::serialize_chunk(
        message, std::as_bytes(std::span{data}), [](void* count) { ++*static_cast<int*>(count); },
        &returned);
    must(wire::parse(frame, message));
    EXPECT_EQ(returned, 0);
  }
  EXPECT_EQ(returned, 1);
  EXPECT_EQ(message.offset(), 5);
  EXPECT_EQ(message.data(), data);
}

TEST(ChunkPace, GrowsOnAFastLinkAndShrinksOnASlowOne) {
  wire::ChunkPace pace(1 << 20);
  pace.wrote(std::chrono::milliseconds{500});
  EXPECT_EQ(pace.size(), 64 << 10);
  for (int i = 0; i < 10; ++i) pace.wrote({});
  EXPECT_EQ(pace.size(), 1 << 20);
  for (int i = 0; i < 10; ++i) pace.wrote(std::chrono::seconds{2});
  EXPECT_EQ(pace.size(), 64 << 10);
}

}  // namespace
}  // namespace telemat::testing
