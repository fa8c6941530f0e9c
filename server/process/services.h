#pragma once

#include <functional>
#include <memory>

#include "server/engine/engine.h"
#include "server/http/http_server.h"
#include "server/local/local_server.h"
#include "server/process/process.h"
#include "server/process/restart.h"
#include "server/rpc/rpc_server.h"

namespace telemat {

/// The engine and its listeners. One thread at a time may use it, except for `healthy`. Destruction
/// answers what is left and waits for the devices, so it must not follow a fault.
class Services {
 public:
  /// Takes up the backend and ports in `handover`, and notes there those that it gets. The rest
  /// may be called once this has succeeded. `on_fault` must not wait.
  Status start(Flags flags, const OpenDevices& open_devices, Handover& handover,
               std::function<void()> on_fault);

  bool healthy() const { return engine_->healthy(); }

  /// Reads the tokens and the certificates again, and logs how that went.
  void reload();
  /// Refuses new work, and waits for what was accepted.
  void drain(Time deadline);
  /// After a fault: tells the health watchers, and waits for the answers to be sent. It returns
  /// only if the engine's lock can be had.
  void flush(Time deadline);

 private:
  Status listen(const Flags& flags, Handover& handover);

  SecurityFlags security_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<rpc::RpcServer> rpc_;
  std::unique_ptr<http::HttpServer> http_;
  std::unique_ptr<local::LocalServer> local_;
};

}  // namespace telemat
