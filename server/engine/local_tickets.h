#pragma once

#include <string>

#include "server/engine/state.h"

namespace telemat {

/// Ties a connection of the local socket to the tenant of a lease. Thread-safe.
class LocalTickets {
 public:
  explicit LocalTickets(EngineState& state) : state_(state) {}

  StatusOr<LocalTicket> of_lease(const Tenant& tenant, const Credentials& shown,
                                 const std::string& lease) const {
    const Loop::Turn turn(state_.loop);
    return state_.leases.ticket(tenant, shown, lease, state_.loop.now());
  }

  /// A ticket may be shown any number of times while its lease lasts. Its credentials are still
  /// to be checked.
  StatusOr<LocalTicket> redeem(const std::string& number) const {
    const Loop::Turn turn(state_.loop);
    return state_.leases.find_ticket(number);
  }

 private:
  EngineState& state_;
};

}  // namespace telemat
