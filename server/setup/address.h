#pragma once

#include <string>

#include "core/error.h"

namespace telemat {

/// Where a server listens.
struct Address {
  std::string host;
  int port = 0;  ///< 0 lets the system pick.

  /// Reads HOST:PORT, with an IPv6 host in brackets.
  static StatusOr<Address> parse(const std::string& text);

  std::string to_string() const;

  /// Whether only this host could reach it.
  StatusOr<bool> is_loopback() const;

  /// Refuses an address that is in use or not this machine's. It listens on nothing.
  Status check() const;
};

}  // namespace telemat
