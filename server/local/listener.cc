#include "server/local/listener.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstddef>
#include <filesystem>

namespace telemat::local {

Status Listener::open(const std::string& directory, const std::string& name) {
  const bool abstract = directory.empty();
  address_ = abstract ? "@" + name : (std::filesystem::path(directory) / name).string();
  const auto failure = [&](const std::string& why) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address_, " (--local-socket): ", why));
  };

  sockaddr_un where{.sun_family = AF_UNIX};
  if (address_.size() >= sizeof where.sun_path) {
    return failure(absl::StrCat("the path is too long: it has ", address_.size(),
                                " bytes, and a socket's may have ", sizeof where.sun_path - 1));
  }
  address_.copy(where.sun_path, address_.size());
  if (abstract) where.sun_path[0] = '\0';
  // A trailing NUL would be a part of an abstract name.
  const socklen_t length = offsetof(sockaddr_un, sun_path) + address_.size() + (abstract ? 0 : 1);

  socket_ = Descriptor(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket_.valid() || bind(socket(), reinterpret_cast<sockaddr*>(&where), length) != 0) {
    return failure(last_failure());
  }
  has_file_ = !abstract;
  // It is the ticket that admits a client, whose container may well run as another user.
  if (has_file_ && chmod(address_.c_str(), 0666) != 0) return failure(last_failure());
  return listen(socket(), SOMAXCONN) == 0 ? OkStatus() : failure(last_failure());
}

void Listener::remove_file() {
  if (std::exchange(has_file_, false)) unlink(address_.c_str());
}

}  // namespace telemat::local
