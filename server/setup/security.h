// From the flags and their files to the rules that the engine applies.
#pragma once

#include <filesystem>
#include <optional>

#include "server/engine/access.h"
#include "server/setup/address.h"

namespace telemat {

struct SecurityFlags {
  std::optional<std::filesystem::path> tokens{};
  std::optional<std::filesystem::path> tls_cert{};
  std::optional<std::filesystem::path> tls_key{};
  std::optional<std::filesystem::path> tls_client_ca{};
  bool allow_anonymous = false;

  /// For Limits::several_tenants.
  bool tells_callers_apart() const { return tokens || tls_client_ca; }
};

/// Checks the flags, and reads and checks their files. The result is for Access::set.
StatusOr<AccessRules> load_security(const SecurityFlags& flags);

/// Refuses an address beyond loopback where anyone could call unasked, and warns of one that tokens
/// would reach in the clear. It listens on nothing.
Status check_exposure(const SecurityFlags& flags, const Address& address);

/// Reads the files again, and logs the outcome. The tokens and the certificates are each kept as
/// they were if their files are bad.
void reload_security(const SecurityFlags& flags, Access& access);

}  // namespace telemat
