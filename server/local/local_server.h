#pragma once

#include <memory>
#include <string>

#include "server/engine/engine.h"

namespace telemat::local {

/// Serves local.proto until it is destroyed, which cancels its copies, waits for the devices to let
/// go of them and unmaps all shared memory. The engine must outlive it.
class LocalServer {
 public:
  /// Listens at "telemat-<instance>" in Engine::local_directory, which must be set.
  static StatusOr<std::unique_ptr<LocalServer>> start(Engine& engine);

  virtual ~LocalServer() = default;

  /// The socket's path, or "@" and its abstract name.
  virtual const std::string& address() const = 0;

  /// Removes the socket's file, and waits until no request is unanswered, or until `deadline`.
  virtual void drain(Time deadline) = 0;
};

}  // namespace telemat::local
