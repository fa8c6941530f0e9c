#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "server/engine/access.h"

namespace telemat::rpc {

/// For one listening port: plaintext if `access` has no certificates, and otherwise TLS with those
/// that it has when each connection comes. Both it and `access` must outlive the gRPC server.
std::shared_ptr<grpc::ServerCredentials> port_credentials(const Access& access);

}  // namespace telemat::rpc
