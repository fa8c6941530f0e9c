#include "server/engine/tensors.h"

namespace telemat {

StatusOr<std::string> Tensors::open_lease(const Tenant& tenant, Duration ttl) {
  const Loop::Turn turn(state_.loop);
  RETURN_IF_ERROR(state_.accepting);
  return state_.leases.open(tenant, ttl, state_.loop.now());
}

Status Tensors::renew_lease(const Tenant& tenant, const std::string& lease,
                            std::span<const std::uint64_t> release) {
  const Loop::Turn turn(state_.loop);
  RETURN_IF_ERROR(state_.leases.renew(tenant, lease, state_.loop.now()));
  for (const std::uint64_t id : release) {
    state_.leases.release(tenant, {lease, id}, state_.loop.now()).IgnoreError();
  }
  return OkStatus();
}

Status Tensors::close_lease(const Tenant& tenant, const std::string& lease) {
  const Loop::Turn turn(state_.loop);
  return state_.leases.close(tenant, lease, state_.loop.now());
}

void Tensors::pin(const Tenant& tenant, const TensorRef& ref, Completion<PinnedTensor> done) {
  const Loop::Turn turn(state_.loop);
  if (const auto* name = std::get_if<NamedId>(&ref.id)) {
    return pin_resident(state_.names.find(tenant, *name), ref, done, nullptr);
  }
  const StatusOr<SlotRef> slot =
      state_.leases.find_or_await(tenant, std::get<LeasedId>(ref.id), state_.loop.now());
  if (!slot.ok()) return state_.loop.complete(std::move(done), slot.status());
  pin_slot(*slot, ref, done);
}

void Tensors::pin_slot(const SlotRef& slot, const TensorRef& ref,
                       const Completion<PinnedTensor>& done) {
  if (slot->content) return pin_resident(*slot->content, ref, done, slot);
  slot->waiters.push_back([this, slot, ref, done] { pin_slot(slot, ref, done); });
}

void Tensors::pin_resident(const StatusOr<Resident>& found, const TensorRef& ref,
                           const Completion<PinnedTensor>& done, const SlotRef& slot) {
  Loop& loop = state_.loop;
  const Status status = found.ok() ? check_expected(ref.type, found->info) : found.status();
  if (!status.ok()) return loop.complete(done, status);
  // Holding the slot keeps its upload going, or lets it time out, even if the id is released.
  found->value->when_settled([&loop, done, slot, resident = *found](const Status& whole) {
    if (!whole.ok()) return loop.complete(done, whole);
    loop.complete(done, loop.guard(std::make_unique<Resident>(resident)));
  });
}

void Tensors::read(const Tenant& tenant, const TensorRef& ref, const PinnedTensor& tensor,
                   ByteRange range, Completion<Chunk> done) {
  const Loop::Turn turn(state_.loop);
  if (const auto* id = std::get_if<LeasedId>(&ref.id)) {
    state_.leases.renew(tenant, id->lease, state_.loop.now()).IgnoreError();
  }
  state_.scheduler->read(tenant, tensor->value, range, lend_chunk(state_.loop, std::move(done)));
}

std::vector<TensorInfo> Tensors::list(const Tenant& tenant, const std::string& prefix,
                                      const std::string& after, std::size_t most) {
  const Loop::Turn turn(state_.loop);
  return state_.names.list(tenant, prefix, after, most);
}

Status Tensors::erase(const Tenant& tenant, const TensorRef& ref) {
  const Loop::Turn turn(state_.loop);
  if (const auto* name = std::get_if<NamedId>(&ref.id)) {
    ASSIGN_OR_RETURN(const Resident resident, state_.names.find(tenant, *name));
    RETURN_IF_ERROR(check_expected(ref.type, resident.info));
    return state_.names.erase(tenant, *name);
  }
  const auto& id = std::get<LeasedId>(ref.id);
  ASSIGN_OR_RETURN(const SlotRef slot, state_.leases.find(tenant, id, state_.loop.now()));
  if (slot == nullptr) return error(reason::kIdNotFound, "id ", id.id, " is not in use");
  if (slot->content && !slot->failed()) {
    RETURN_IF_ERROR(check_expected(ref.type, (*slot->content)->info));
  }
  return state_.leases.release(tenant, id, state_.loop.now()).status();
}

}  // namespace telemat
