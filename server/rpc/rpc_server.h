#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/engine/engine.h"

namespace telemat::rpc {

/// Serves the engine over gRPC, with health and reflection, to the callers that Engine::access
/// accepts and with TLS if that has certificates. The engine must outlive it.
class RpcServer {
 public:
  static StatusOr<std::unique_ptr<RpcServer>> start(Engine& engine,
                                                    const std::vector<std::string>& addresses,
                                                    unsigned threads);

  /// Closes the engine, so that every call is answered, and waits for them to end.
  virtual ~RpcServer() = default;

  /// The port of each address, which tells what port 0 became.
  virtual const std::vector<int>& ports() const = 0;

  /// Turns health to NOT_SERVING, and waits until no call is open or `deadline` comes.
  virtual void drain(Time deadline) = 0;
};

}  // namespace telemat::rpc
