#include "server/local/packets.h"

#include <sys/socket.h>

#include <cstring>

namespace telemat::local {
namespace {

Passage failed_passage() {
  return errno == EAGAIN || errno == EINTR ? Passage::kLater : Passage::kClosed;
}

}  // namespace

Passage receive_packet(int socket, Packet& packet) {
  // Two are enough to show that there are too many.
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
  iovec data{packet.bytes.data(), packet.bytes.size()};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return failed_passage();

  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= part->cmsg_len; ++i) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(part) + i * sizeof number, sizeof number);
      packet.descriptors.emplace_back(number);
    }
  }
  packet.size_bytes = size;
  packet.too_long = (message.msg_flags & MSG_TRUNC) != 0;
  packet.lost_descriptors = (message.msg_flags & MSG_CTRUNC) != 0;
  return size == 0 ? Passage::kClosed : Passage::kDone;
}

Passage send_packet(int socket, const std::string& bytes) {
  const ssize_t size = send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  return size < 0 ? failed_passage() : Passage::kDone;
}

}  // namespace telemat::local
