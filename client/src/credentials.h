// What a client shows to its server, and whom it trusts.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/error.h"
#include "telemat/client.h"

namespace grpc {
class ChannelCredentials;
}

namespace telemat::detail {

/// The value of the `authorization` header; empty for an empty token. No error shows the token.
StatusOr<std::string> authorization_for(const std::string& token);

/// Reads and checks the files. gRPC would only log what is wrong with them, and fail every call.
StatusOr<std::shared_ptr<grpc::ChannelCredentials>> load_credentials(
    const std::optional<TlsOptions>& tls);

}  // namespace telemat::detail
