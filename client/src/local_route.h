// Carries a cargo through memory that is shared with the server.
#pragma once

#include "client/src/cargo.h"
#include "client/src/crew.h"
#include "client/src/shared_memory.h"

namespace telemat::detail {

/// Thread-safe.
class LocalRoute {
 public:
  LocalRoute(Crew& crew, std::optional<std::chrono::milliseconds> deadline)
      : crew_(crew), deadline_(deadline) {}

  SharedArrays& arrays() { return arrays_; }

  /// Carries as much as it can, and gives OK unless an error is final; what is left in the cargo
  /// must go another way. `job` is the program whose own answer will say whether the ids that it
  /// writes are good. When this returns, the server has let go of the caller's memory.
  Status carry(Cargo& cargo, const std::shared_ptr<LocalLink>& link, const Program* job,
               const std::stop_token& stop);

 private:
  Crew& crew_;
  const std::optional<std::chrono::milliseconds> deadline_;
  SharedArrays arrays_;
  Ring ring_;
};

}  // namespace telemat::detail
