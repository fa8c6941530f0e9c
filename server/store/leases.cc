#include "server/store/leases.h"

#include <random>

#include "absl/strings/str_format.h"

namespace telemat {
namespace {

Status lease_gone() {
  return error(reason::kLeaseGone, "the lease is gone, and its tensors with it: it was closed or ",
               "lapsed, or the server restarted; open a new one and upload them again");
}

}  // namespace

std::string random_id() {
  std::random_device source("/dev/urandom");
  return absl::StrFormat("%08x%08x%08x%08x", source(), source(), source(), source());
}

StatusOr<std::string> Leases::open(const Tenant& tenant, Duration ttl, Time now) {
  if (!open_.allows(tenant)) {
    return error(open_.refusal(tenant), "the server holds at most ", open_.limit(),
                 " leases (--max-leases)", open_.note(), "; close some");
  }
  open_.take(tenant);
  return leases_.emplace(random_id(), Lease{tenant, ttl, now + ttl}).first->first;
}

StatusOr<Leases::Lease*> Leases::use(const Tenant& tenant, const std::string& lease, Time now) {
  const auto found = leases_.find(lease);
  if (found == leases_.end() || found->second.tenant != tenant) return lease_gone();
  found->second.deadline = now + found->second.ttl;
  return &found->second;
}

Status Leases::renew(const Tenant& tenant, const std::string& lease, Time now) {
  return use(tenant, lease, now).status();
}

Status Leases::close(const Tenant& tenant, const std::string& lease, Time now) {
  RETURN_IF_ERROR(renew(tenant, lease, now));
  drop(leases_.find(lease));
  return OkStatus();
}

StatusOr<LocalTicket> Leases::ticket(const Tenant& tenant, const Credentials& shown,
                                     const std::string& lease, Time now) {
  ASSIGN_OR_RETURN(Lease* const found, use(tenant, lease, now));
  if (!found->ticket) {
    found->ticket = LocalTicket{tenant, random_id(), random_id(), shown};
    lease_of_ticket_.emplace(found->ticket->number, lease);
  }
  return *found->ticket;
}

StatusOr<LocalTicket> Leases::find_ticket(const std::string& number) const {
  const auto found = lease_of_ticket_.find(number);
  if (found == lease_of_ticket_.end()) {
    return error(reason::kLeaseGone, "no lease has this ticket; open a lease and send its ticket");
  }
  return *leases_.at(found->second).ticket;
}

Leases::Table::iterator Leases::drop(Table::iterator lease) {
  for (const auto& [id, slot] : lease->second.slots) {
    if (slot->awaited()) settle(*slot, lease_gone());
  }
  ids_.give_back(lease->second.tenant, lease->second.slots.size());
  open_.give_back(lease->second.tenant);
  ++ended_;
  if (const auto& ticket = lease->second.ticket) lease_of_ticket_.erase(ticket->number);
  return leases_.erase(lease);
}

StatusOr<SlotRef> Leases::find(const Tenant& tenant, const LeasedId& id, Time now) {
  ASSIGN_OR_RETURN(const Lease* lease, use(tenant, id.lease, now));
  const auto found = lease->slots.find(id.id);
  return found == lease->slots.end() ? nullptr : found->second;
}

StatusOr<SlotRef> Leases::find_or_await(const Tenant& tenant, const LeasedId& id, Time now) {
  ASSIGN_OR_RETURN(SlotRef slot, find(tenant, id, now));
  if (slot != nullptr) return slot;
  if (!ids_.allows(tenant)) {
    return error(ids_.refusal(tenant), "the server holds at most ", ids_.limit(),
                 " leased tensors (--max-tensors)", ids_.note(), "; release some");
  }
  slot = std::make_shared<Slot>();
  slot->deadline = now + pending_timeout_;
  leases_.at(id.lease).slots.emplace(id.id, slot);
  ids_.take(tenant);
  awaited_.emplace_back(id, slot);
  return slot;
}

StatusOr<bool> Leases::release(const Tenant& tenant, const LeasedId& id, Time now) {
  ASSIGN_OR_RETURN(const SlotRef slot, find(tenant, id, now));
  if (slot == nullptr) return false;
  give_up(id, error(reason::kIdNotFound, "id ", id.id, " was released before it was written"));
  return true;
}

void Leases::give_up(const LeasedId& id, const Status& status) {
  Lease& lease = leases_.at(id.lease);
  const auto entry = lease.slots.extract(id.id);
  ids_.give_back(lease.tenant);
  if (entry.mapped()->awaited()) settle(*entry.mapped(), status);
}

void Leases::settle(Slot& slot, StatusOr<Resident> content) {
  slot.content = std::move(content);
  slot.needs.clear();
  slot.preview.reset();
  for (auto& waiter : slot.waiters.take()) runnable_.push_back(std::move(waiter.call));
}

void Leases::show(Slot& slot, Resident preview) {
  slot.preview = std::move(preview);
  for (auto& waiter : slot.waiters.take()) runnable_.push_back(std::move(waiter.call));
}

bool Leases::run_waiters() {
  const bool any = !runnable_.empty();
  while (!runnable_.empty()) {
    const std::function<void()> waiter = std::move(runnable_.front());
    runnable_.pop_front();
    waiter();
  }
  return any;
}

void Leases::expire(Time now) {
  // Every new id passes through here, and one that is really awaited holds up all behind it.
  if (awaited_.size() > 2 * ids_.used()) {
    std::erase_if(awaited_, [](const auto& entry) {
      const SlotRef slot = entry.second.lock();
      return slot == nullptr || !slot->awaited();
    });
  }
  for (; !awaited_.empty(); awaited_.pop_front()) {
    const auto& [id, weak] = awaited_.front();
    const SlotRef slot = weak.lock();
    if (slot == nullptr || !slot->awaited()) continue;
    if (slot->deadline > now) break;
    give_up(id, error(reason::kIdNotFound, "no upload or job wrote id ", id.id, " within ",
                      to_seconds(pending_timeout_), " s (--pending-timeout)"));
  }
  for (auto lease = leases_.begin(); lease != leases_.end();) {
    lease = lease->second.deadline <= now ? drop(lease) : std::next(lease);
  }
}

void Leases::report(std::map<Tenant, TenantStatus>& tenants) const {
  for (const auto& [id, lease] : leases_) {
    TenantStatus& tenant = tenants[lease.tenant];
    ++tenant.leases;
    tenant.leased_tensors += lease.slots.size();
  }
}

void Leases::fail_awaited(const Status& status) {
  for (const auto& [id, weak] : std::exchange(awaited_, {})) {
    if (const SlotRef slot = weak.lock(); slot != nullptr && slot->awaited()) give_up(id, status);
  }
}

}  // namespace telemat
