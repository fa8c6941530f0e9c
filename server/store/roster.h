// The tokens file: the tenants, their terms, and the digests of their tokens.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "core/request.h"
#include "server/store/credentials.h"

namespace telemat {

struct Roster {
  struct Token {
    Tenant tenant;
    std::string created{};  ///< For people.
  };

  TenantTerms tenants{};  ///< It has every token's tenant.
  std::map<TokenDigest, Token> tokens{};
};

Status check_tenant_name(std::string_view name);
Status check_weight(double weight);

/// 256 bits from the system's random source, after a prefix by which scanners can find it.
StatusOr<std::string> new_token();

/// The start of the digest in hexadecimal, which names a token and gives nothing away.
std::string token_id(const TokenDigest& digest);

/// An error quotes no value, in case the text holds a secret.
StatusOr<Roster> parse_roster(std::string_view text);
std::string roster_text(const Roster& roster);

StatusOr<Roster> read_roster(const std::filesystem::path& file);

/// Reads the file, applies `change` and replaces the file in one step, all under a lock that other
/// processes respect. A missing or empty file has no tenants. After an error it is as it was.
Status update_roster(const std::filesystem::path& file,
                     const std::function<Status(Roster&)>& change);

/// The whole of a regular file of settings.
StatusOr<std::string> read_settings_file(const std::filesystem::path& file);

}  // namespace telemat
