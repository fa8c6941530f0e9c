#pragma once

#include <optional>
#include <string>

#include "core/error.h"

struct ssl_st;

namespace telemat {

/// What the server needs for TLS, as PEM text.
struct Certificates {
  std::string chain;
  std::string key;
  std::optional<std::string> client_ca{};

  /// Whether a handshake could use these. An error names the flag that is at fault.
  Status check() const;

  /// Sets up the server's side of one OpenSSL connection, before or during its handshake. With a
  /// client CA it asks for a certificate, and verifies one if it comes.
  Status present_on(ssl_st& connection) const;
};

}  // namespace telemat
