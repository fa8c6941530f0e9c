// Carries a cargo over gRPC.
#pragma once

#include "client/src/cargo.h"
#include "client/src/crew.h"

namespace telemat::detail {

/// How one attempt to carry a cargo ended, if not with an error that is final.
struct Setback {
  /// What interrupted it: a broken connection, a busy server, or the wrong server.
  Status cause{};
  /// Set if another server process than this lease's said that the lease is gone.
  Lease* misrouted = nullptr;
};

/// Sends and receives on all connections at once; or, if `sparing`, on as few streams as can be.
/// When it returns, gRPC has let go of the cargo's memory.
StatusOr<Setback> carry_over_network(Cargo& cargo, const Connection& connection, Crew& crew,
                                     bool sparing, const std::stop_token& stop);

}  // namespace telemat::detail
