#pragma once

#include <google/protobuf/arena.h>
#include <google/protobuf/stubs/common.h>

#include <array>
#include <cstddef>

namespace telemat::detail {

/// A protobuf whose parts take no allocations until they come to `kBytes`.
template <class Message, std::size_t kBytes>
class StackMessage {
 public:
  StackMessage() : arena_(block_.data(), kBytes) {}

  Message& operator*() { return *message_; }
  Message* operator->() { return message_; }

 private:
  static Message* create(google::protobuf::Arena* arena) {
    // Before version 26, Arena::Create left a message's parts on the heap.
#if GOOGLE_PROTOBUF_VERSION < 5026000
    return google::protobuf::Arena::CreateMessage<Message>(arena);
#else
    return google::protobuf::Arena::Create<Message>(arena);
#endif
  }

  alignas(std::max_align_t) std::array<char, kBytes> block_;
  google::protobuf::Arena arena_;
  Message* message_ = create(&arena_);
};

}  // namespace telemat::detail
