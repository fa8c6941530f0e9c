#include "server/engine/tensors.h"

namespace telemat {
namespace {

StatusOr<Pin> pin_of(const StatusOr<Resident>& found, const TensorRef& ref, const SlotRef& slot) {
  RETURN_IF_ERROR(found.status());
  RETURN_IF_ERROR(check_expected(ref.type, found->info));
  return Pin{*found, slot, slot != nullptr && !slot->content};
}

void when_shown(const SlotRef& slot, const TensorRef& ref, const Completion<Pin>& done,
                const Interest& interest) {
  if (slot->content) return done(pin_of(*slot->content, ref, slot));
  if (slot->preview) return done(pin_of(*slot->preview, ref, slot));
  slot->waiters.push_back([=] { when_shown(slot, ref, done, interest); }, interest);
}

Status erase_leased(EngineState& state, const Tenant& tenant, const TensorRef& ref) {
  const auto& id = std::get<LeasedId>(ref.id);
  ASSIGN_OR_RETURN(const SlotRef slot, state.leases.find(tenant, id, state.loop.now()));
  if (slot == nullptr) return error(reason::kIdNotFound, "id ", id.id, " is not in use");
  if (slot->content && !slot->failed()) {
    RETURN_IF_ERROR(check_expected(ref.type, (*slot->content)->info));
  }
  return state.leases.release(tenant, id, state.loop.now()).status();
}

}  // namespace

Status check_range(const char* what, ByteRange range, const TensorType& type) {
  const std::size_t size = type.size_bytes();
  if (range.offset <= size && range.size_bytes <= size - range.offset) return OkStatus();
  return error(reason::kSizeMismatch, what, " of ", range.size_bytes, " bytes at offset ",
               range.offset, " does not fit ", to_string(type), ", which has ", size, " bytes");
}

void when_found(EngineState& state, const Tenant& tenant, const TensorRef& ref,
                const Completion<Pin>& done, const Interest& interest) {
  if (const auto* name = std::get_if<NamedId>(&ref.id)) {
    auto pin = [ref, done](const StatusOr<Resident>& found) { done(pin_of(found, ref, nullptr)); };
    return state.durables.load(tenant, *name, std::move(pin), interest);
  }
  const StatusOr<SlotRef> slot =
      state.leases.find_or_await(tenant, std::get<LeasedId>(ref.id), state.loop.now());
  if (!slot.ok()) return done(slot.status());
  when_shown(*slot, ref, done, interest);
}

void when_written(const Pin& tensor, const std::function<void(const Status&)>& done,
                  const Interest& interest) {
  if (!tensor.preview) return tensor.value->when_settled(done, interest);
  Slot& slot = *tensor.slot;
  if (!slot.content) {
    return slot.waiters.push_back([=] { when_written(tensor, done, interest); }, interest);
  }
  if (slot.failed() || (*slot.content)->value == tensor.value) return done(slot.content->status());
  done(error(reason::kInternalError, "the job's result is not the one whose first rows were read"));
}

void renew_lease_of(EngineState& state, const Tenant& tenant, const TensorRef& ref) {
  if (const auto* id = std::get_if<LeasedId>(&ref.id)) {
    state.leases.renew(tenant, id->lease, state.loop.now()).IgnoreError();
  }
}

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

void Tensors::pin(const Tenant& tenant, const TensorRef& ref, Completion<PinnedTensor> done,
                  const Interest& interest) {
  pin(tenant, ref, false, std::move(done), interest);
}

void Tensors::pin_early(const Tenant& tenant, const TensorRef& ref, Completion<PinnedTensor> done,
                        const Interest& interest) {
  pin(tenant, ref, true, std::move(done), interest);
}

void Tensors::pin(const Tenant& tenant, const TensorRef& ref, bool early,
                  Completion<PinnedTensor> done, const Interest& interest) {
  const Loop::Turn turn(state_.loop);
  Loop& loop = state_.loop;
  if (const auto* name = std::get_if<NamedId>(&ref.id); name != nullptr && !early) {
    StatusOr<Pin> found = pin_of(state_.names.find(tenant, *name), ref, nullptr);
    if (!found.ok()) return loop.complete(std::move(done), found.status());
    return loop.complete(std::move(done), loop.guard(std::make_unique<Pin>(*std::move(found))));
  }
  const auto pin_found = [&loop, early, interest, done = std::move(done)](StatusOr<Pin> found) {
    if (!found.ok()) return loop.complete(done, found.status());
    const auto answer = [&loop, done, tensor = *found](const Status& written) {
      if (!written.ok()) return loop.complete(done, written);
      loop.complete(done, loop.guard(std::make_unique<Pin>(tensor)));
    };
    if (early && found->preview) return answer(OkStatus());
    when_written(*found, answer, interest);
  };
  when_found(state_, tenant, ref, pin_found, interest);
}

void Tensors::confirm(const PinnedTensor& tensor, Completion<std::monostate> done,
                      const Interest& interest) {
  if (!tensor->preview) return done(std::monostate{});
  const Loop::Turn turn(state_.loop);
  const auto answer = [&loop = state_.loop, done = std::move(done)](const Status& written) {
    if (!written.ok()) return loop.complete(done, written);
    loop.complete(done, std::monostate{});
  };
  when_written(*tensor, answer, interest);
}

void Tensors::read(const Tenant& tenant, const TensorRef& ref, const PinnedTensor& tensor,
                   ByteRange range, Completion<Chunk> done) {
  const Loop::Turn turn(state_.loop);
  renew_lease_of(state_, tenant, ref);
  auto count = [&sent = state_.tallies[tenant].downloaded_bytes,
                lend = lend_chunk(state_.loop, std::move(done))](StatusOr<Transfers::Chunk> chunk) {
    if (chunk.ok()) sent += (*chunk)->bytes().size();
    lend(std::move(chunk));
  };
  state_.scheduler->read(tenant, tensor->value, range, std::move(count));
}

std::vector<TensorInfo> Tensors::list(const Tenant& tenant, const std::string& prefix,
                                      const std::string& after, std::size_t most) {
  const Loop::Turn turn(state_.loop);
  return state_.names.list(tenant, prefix, after, most);
}

void Tensors::erase(const Tenant& tenant, const TensorRef& ref, Completion<std::monostate> done) {
  const Loop::Turn turn(state_.loop);
  auto answer = [&loop = state_.loop, done = std::move(done)](const Status& erased) {
    if (!erased.ok()) return loop.complete(done, erased);
    loop.complete(done, std::monostate{});
  };
  if (std::holds_alternative<LeasedId>(ref.id)) return answer(erase_leased(state_, tenant, ref));
  state_.durables.erase(tenant, ref, std::move(answer));
}

}  // namespace telemat
