#include "server/setup/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <system_error>

#include "absl/strings/numbers.h"

namespace telemat {
namespace {

using AddressList = std::shared_ptr<const addrinfo>;

Status cannot_listen(const Address& address, const std::string& why) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address.to_string(), ": ", why));
}

StatusOr<AddressList> resolve_address(const Address& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int code = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    return cannot_listen(address, gai_strerror(code));
  }
  return AddressList(found, freeaddrinfo);
}

bool on_loopback(const addrinfo& entry) {
  if (entry.ai_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(entry.ai_addr)->sin_addr.s_addr) >> 24 == 127;
  }
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(entry.ai_addr)->sin6_addr);
}

/// The errno of binding there, or 0.
int try_binding(const addrinfo& entry) {
  const int descriptor = socket(entry.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return errno;
  const int yes = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  const int result = bind(descriptor, entry.ai_addr, entry.ai_addrlen) == 0 ? 0 : errno;
  close(descriptor);
  return result;
}

}  // namespace

StatusOr<Address> Address::parse(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  Address address{text.substr(0, colon)};
  const bool bracketed = address.host.starts_with('[') && address.host.ends_with(']');
  if (bracketed) address.host = address.host.substr(1, address.host.size() - 2);
  if (colon == std::string::npos || address.host.empty() ||
      (!bracketed && address.host.find(':') != std::string::npos) ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return absl::InvalidArgumentError(quote(text) + " is not HOST:PORT, such as 127.0.0.1:50051");
  }
  return address;
}

std::string Address::to_string() const {
  return host.find(':') == std::string::npos ? absl::StrCat(host, ":", port)
                                             : absl::StrCat("[", host, "]:", port);
}

StatusOr<bool> Address::is_loopback() const {
  ASSIGN_OR_RETURN(const AddressList found, resolve_address(*this));
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    if (!on_loopback(*entry)) return false;
  }
  return true;
}

Status Address::check() const {
  ASSIGN_OR_RETURN(const AddressList found, resolve_address(*this));
  // A name may stand for an IPv6 address too, on a host that has none.
  int failure = 0;
  bool usable = false;
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    failure = try_binding(*entry);
    if (failure == EADDRINUSE) {
      return cannot_listen(*this, "the port is in use; is another server running?");
    }
    usable = usable || failure == 0;
  }
  return usable ? OkStatus() : cannot_listen(*this, std::generic_category().message(failure));
}

}  // namespace telemat
