#pragma once

#include "server/engine/durables.h"
#include "server/engine/limits.h"
#include "server/engine/loop.h"
#include "server/engine/tallies.h"
#include "server/scheduler/scheduler.h"
#include "server/store/leases.h"
#include "server/store/names.h"

namespace telemat {

/// What the parts of the engine share. All but `limits` and `devices` need a Loop::Turn.
struct EngineState {
  const Limits limits;
  const Devices devices;
  const std::unique_ptr<Scheduler> scheduler;
  Names names;
  Leases leases;
  TenantTerms terms{};
  Tallies tallies{};
  /// Not OK once new work is refused.
  Status accepting{};
  Loop loop{};
  Durables durables{*this};

  Terms terms_of(const Tenant& tenant) const {
    const auto found = terms.find(tenant);
    return found == terms.end() ? Terms{} : found->second;
  }
};

}  // namespace telemat
