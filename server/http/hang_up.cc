#include "server/http/hang_up.h"

#include <absl/strings/numbers.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>

namespace telemat::http {
namespace {

/// -1 for anything but an Internet socket.
int own_port(int descriptor) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } address{};
  socklen_t size = sizeof address;
  if (getsockname(descriptor, &address.any, &size) != 0) return -1;
  if (address.any.sa_family == AF_INET) return ntohs(address.v4.sin_port);
  return address.any.sa_family == AF_INET6 ? ntohs(address.v6.sin6_port) : -1;
}

}  // namespace

void hang_up_on(int port) {
  std::error_code failure;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", failure), end; entry != end;
       entry.increment(failure)) {
    int descriptor = -1;
    if (absl::SimpleAtoi(entry->path().filename().string(), &descriptor) &&
        own_port(descriptor) == port) {
      shutdown(descriptor, SHUT_RDWR);
    }
  }
}

}  // namespace telemat::http
