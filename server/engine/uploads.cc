#include "server/engine/uploads.h"

#include <set>
#include <string_view>

#include "server/plan/tiler.h"

namespace telemat {
namespace {

constexpr std::size_t kMostGapsListed = 1024;
constexpr std::size_t kMostRuns = 65536;

/// Null unless the slot holds a value that is still being filled.
ValueRef filling(const SlotRef& slot) {
  if (slot == nullptr || !slot->content || slot->failed()) return nullptr;
  const ValueRef& value = (*slot->content)->value;
  return value->whole() ? nullptr : value;
}

StatusOr<ValueRef> touch_upload(EngineState& state, const Upload& upload) {
  const Time now = state.loop.now();
  const Status lease = state.leases.renew(upload.tenant, upload.id.lease, now);
  const SlotRef slot = upload.slot.lock();
  if (slot == nullptr) {
    RETURN_IF_ERROR(lease);
    return error(reason::kIdNotFound, "id ", upload.id.id, " was released during its upload");
  }
  RETURN_IF_ERROR(slot->content->status());
  slot->deadline = now + state.limits.transfer_timeout;
  return (*slot->content)->value;
}

void fail_upload(EngineState& state, Slot& slot, const Status& status) {
  const ValueRef value = (*slot.content)->value;
  state.leases.settle(slot, status);
  value->fail(status);
}

}  // namespace

UploadProgress progress_of(const Value& value) {
  const RangeSet& claimed = value.claimed();
  return {claimed.size_bytes(), claimed.size_bytes() == value.size_bytes(),
          claimed.gaps({0, value.size_bytes()}, kMostGapsListed)};
}

StatusOr<ValueRef> admit_write(EngineState& state, const Upload& upload) {
  ASSIGN_OR_RETURN(ValueRef value, touch_upload(state, upload));
  if (value->claimed().runs() >= kMostRuns) {
    Status status = error(reason::kLimitExceeded, "the upload is in ", kMostRuns,
                          " separate pieces; send larger chunks, or send them in order");
    fail_upload(state, *upload.slot.lock(), status);
    return status;
  }
  return value;
}

StatusOr<Upload> Uploads::open(const Tenant& tenant, const LeasedId& id, const TensorType& type,
                               const Placement& placement) {
  const Loop::Turn turn(state_.loop);
  const Time now = state_.loop.now();
  ASSIGN_OR_RETURN(SlotRef slot, state_.leases.find(tenant, id, now));
  if (slot == nullptr || slot->awaited()) {
    RETURN_IF_ERROR(state_.accepting);
    if (!ration_.allows(tenant)) forget_ended();
    if (!ration_.allows(tenant)) {
      return error(reason::kBusy, "the server takes at most ", ration_.limit(),
                   " uploads at once (--max-uploads)", ration_.note(), "; try again soon");
    }
    ASSIGN_OR_RETURN(slot, state_.leases.find_or_await(tenant, id, now));
    slot->uploaded = true;
    slot->deadline = now + state_.limits.transfer_timeout;
    StatusOr<ValueRef> value = state_.scheduler->allocate(tenant, type, placement);
    if (value.ok()) {
      const TensorInfo info{.type = type, .shards = shards_of(type, (*value)->extents())};
      state_.leases.settle(*slot, Resident{info, *std::move(value)});
      open_.push_back({tenant, id.lease, slot});
      ration_.take(tenant);
    } else {
      state_.leases.settle(*slot, value.status());
    }
  }
  if (slot->uploaded && slot->failed()) return slot->content->status();
  if (!slot->uploaded || (*slot->content)->info.type != type) {
    return error(reason::kIdInUse, "id ", id.id,
                 " is in use for something other than an upload of ", to_string(type),
                 "; pick another or release it");
  }
  return Upload{tenant, id, type, slot};
}

void Uploads::stage(const Upload& upload, ByteRange range, Completion<Chunk> done) {
  const Loop::Turn turn(state_.loop);
  Loop& loop = state_.loop;
  const StatusOr<ValueRef> value = touch_upload(state_, upload);
  if (!value.ok()) return loop.complete(std::move(done), value.status());
  state_.scheduler->stage(upload.tenant, *value, range, lend_chunk(loop, std::move(done)));
}

Status Uploads::write(const Upload& upload, std::uint64_t offset, Chunk chunk) {
  const Loop::Turn turn(state_.loop);
  Transfers::Chunk staging = std::move(chunk).unwrap();
  ASSIGN_OR_RETURN(const ValueRef value, admit_write(state_, upload));
  state_.tallies[upload.tenant].uploaded_bytes += staging->bytes().size();
  state_.scheduler->write(value, offset, std::move(staging));
  return OkStatus();
}

void Uploads::flush(const Upload& upload, Completion<UploadProgress> done) {
  const Loop::Turn turn(state_.loop);
  Loop& loop = state_.loop;
  const StatusOr<ValueRef> value = touch_upload(state_, upload);
  if (!value.ok()) return loop.complete(std::move(done), value.status());
  state_.scheduler->fence(**value, [&loop, done = std::move(done),
                                    progress = progress_of(**value)](const Status& landed) {
    loop.complete(done, landed.ok() ? StatusOr<UploadProgress>(progress) : landed);
  });
}

void Uploads::discard(const Upload& upload, const Status& status) {
  const Loop::Turn turn(state_.loop);
  const SlotRef slot = upload.slot.lock();
  if (const ValueRef value = filling(slot); value != nullptr && !progress_of(*value).complete) {
    fail_upload(state_, *slot, status);
  }
}

StatusOr<UploadProgress> Uploads::progress(const Tenant& tenant, const LeasedId& id) {
  const Loop::Turn turn(state_.loop);
  ASSIGN_OR_RETURN(const SlotRef slot, state_.leases.find(tenant, id, state_.loop.now()));
  if (slot == nullptr || !slot->uploaded) {
    return error(reason::kIdNotFound, "there is no upload with id ", id.id);
  }
  RETURN_IF_ERROR(slot->content->status());
  return progress_of(*(*slot->content)->value);
}

void Uploads::forget_ended() {
  open_.remove_if([this](const Open& each) {
    if (filling(each.slot.lock()) != nullptr) return false;
    ration_.give_back(each.tenant);
    return true;
  });
}

std::size_t Uploads::size() {
  forget_ended();
  return open_.size();
}

void Uploads::report(std::map<Tenant, TenantStatus>& tenants) {
  forget_ended();
  for (const Open& each : open_) ++tenants[each.tenant].uploads;
}

void Uploads::expire() {
  if (size() == 0) return;
  std::set<std::string_view> held_up;
  for (const auto& [tenant, lease, weak] : open_) {
    if (!filling(weak.lock())->has_memory()) held_up.insert(lease);
  }
  for (const auto& [tenant, lease, weak] : open_) {
    const SlotRef slot = weak.lock();
    const ValueRef value = filling(slot);
    if (value == nullptr) continue;
    if (!value->failure().ok()) {
      fail_upload(state_, *slot, value->failure());
      continue;
    }
    // The client cannot send while the upload waits for running jobs to give back memory, nor its
    // other uploads, which move in step. But one that such a job waits for must be able to fail.
    if (!value->has_memory() ||
        (held_up.contains(lease) && !state_.scheduler->may_tie_up_memory(*value))) {
      slot->deadline = state_.loop.now() + state_.limits.transfer_timeout;
    }
    if (slot->deadline > state_.loop.now()) continue;
    const std::uint64_t received = value->claimed().size_bytes();
    if (received == value->size_bytes() || state_.scheduler->will_write(*value)) continue;
    fail_upload(state_, *slot,
                error(reason::kUploadStalled, "the upload stalled after ", received, " of ",
                      value->size_bytes(), " bytes: nothing came for ",
                      to_seconds(state_.limits.transfer_timeout),
                      " s (--transfer-timeout); upload it again under a new id"));
  }
}

void Uploads::fail_all(const Status& status) {
  for (const auto& [tenant, lease, weak] : std::exchange(open_, {})) {
    ration_.give_back(tenant);
    if (const SlotRef slot = weak.lock(); filling(slot) != nullptr)
      fail_upload(state_, *slot, status);
  }
}

}  // namespace telemat
