#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace telemat {

/// A token's SHA-256. The server keeps no token itself.
using TokenDigest = std::array<unsigned char, 32>;

TokenDigest digest_of_token(std::string_view token);

/// What a caller has shown. It holds no secret, so it can be kept and checked again.
struct Credentials {
  std::optional<TokenDigest> token{};
  std::optional<std::string> subject{};  ///< The common name in a verified certificate.
};

}  // namespace telemat
