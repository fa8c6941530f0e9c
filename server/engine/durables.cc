#include "server/engine/durables.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "server/engine/loads.h"
#include "server/engine/name_changes.h"
#include "server/plan/tiler.h"

namespace telemat {
namespace {

/// The folder's record stays up to this far ahead of the generations, so no write waits for it.
constexpr std::uint64_t kGenerationsAhead = std::uint64_t{1} << 32;
constexpr std::size_t kMostDamagedShown = 100;

}  // namespace

struct Durables::Parts {
  Parts(EngineState& state, std::unique_ptr<DataFolder> folder, std::uint64_t limit)
      : disk(state, std::move(folder)),
        loads(state, disk),
        changes(state, disk),
        generation_limit(limit) {}

  Disk disk;
  Loads loads;
  NameChanges changes;
  std::uint64_t generation_limit;
  Status closed;
};

Durables::Durables(EngineState& state) : state_(state) {}
Durables::~Durables() = default;

Status Durables::open(const std::filesystem::path& folder) {
  const Status status = [&]() -> Status {
    ASSIGN_OR_RETURN(std::unique_ptr<DataFolder> opened, DataFolder::open(folder));
    ASSIGN_OR_RETURN(const DataFolder::Contents contents, opened->recover());
    for (const std::string& repair : contents.repairs) spdlog::warn("{}", repair);
    std::uint64_t first = contents.next_generation;
    {
      const Loop::Turn turn(state_.loop);
      first = std::max(first, state_.names.next_generation());
    }
    RETURN_IF_ERROR(opened->reserve_generations(first + kGenerationsAhead));

    const Loop::Turn turn(state_.loop);
    state_.names.skip_to(first);
    for (const StoredRef& file : contents.files) {
      state_.names.restore(file);
      if (!file->fault.empty()) spdlog::error("damaged file {}: {}", file->id.name(), file->fault);
    }
    parts_ = std::make_unique<Parts>(state_, std::move(opened), first + kGenerationsAhead);
    spdlog::info("{} durable tensors in {}", state_.names.size(), quote(folder.string()));
    return OkStatus();
  }();
  if (status.ok()) return status;
  return in_context("cannot use the data folder " + quote(folder.string()), status);
}

void Durables::close(const Status& status) {
  if (parts_ == nullptr) return;
  parts_->closed.Update(status);
  parts_->loads.fail_all(status);
  parts_->changes.close(status);
}

void Durables::stop() {
  for (std::unique_ptr<Parts> stopped;; std::this_thread::sleep_for(std::chrono::milliseconds{1})) {
    const Loop::Turn turn(state_.loop);
    if (parts_ != nullptr && (parts_->disk.busy() || parts_->disk.stirred() ||
                              !parts_->loads.idle() || !parts_->changes.idle())) {
      continue;
    }
    // Its threads are joined once the turn is over, since one may be about to take another.
    stopped = std::move(parts_);
    return;
  }
}

void Durables::advance() {
  if (parts_ == nullptr) return;
  if (state_.names.next_generation() + kGenerationsAhead / 2 > parts_->generation_limit) {
    parts_->generation_limit = state_.names.next_generation() + kGenerationsAhead;
    parts_->changes.reserve_generations(parts_->generation_limit);
  }
  if (!parts_->disk.take_stir()) return;
  parts_->loads.advance();
  parts_->changes.advance();
}

bool Durables::can_advance() const { return parts_ != nullptr && parts_->disk.stirred(); }

void Durables::load(const Tenant& tenant, const NamedId& id, Completion<Resident> done,
                    const Interest& interest) {
  StatusOr<Resident> found = state_.names.find(tenant, id);
  if (!found.ok() || found->file == nullptr) return done(std::move(found));
  found->file->last_use = state_.loop.now();
  if (found->value != nullptr && found->value->failure().ok()) return done(std::move(found));
  if (!parts_->closed.ok()) return done(parts_->closed);
  state_.names.unload(*found->file, std::exchange(found->value, nullptr).get());
  auto loading = [unloaded = *found, done = std::move(done)](const StatusOr<ValueRef>& value) {
    if (!value.ok()) return done(value.status());
    Resident resident = unloaded;
    resident.value = *value;
    resident.info.shards = shards_of(resident.info.type, (*value)->extents());
    done(std::move(resident));
  };
  parts_->loads.request(found->file, std::move(loading), interest);
}

std::shared_ptr<const void> Durables::hold_load(const Value& value) const {
  return parts_ != nullptr ? parts_->loads.ticket_of(value) : nullptr;
}

StatusOr<std::uint64_t> Durables::check(const Tenant& tenant, const NamedResults& results) const {
  RETURN_IF_ERROR(state_.names.check(tenant, results.writes).status());
  if (parts_ != nullptr) return parts_->changes.check(tenant, results);
  const auto durable = std::ranges::find_if(results.writes, &NameWrite::durable);
  if (durable == results.writes.end()) return 0;
  return error(reason::kNoDataDir, quote(durable->name),
               " cannot be durable, since the server has ",
               "no data folder; start it with --data-dir");
}

void Durables::reserve(const Tenant& tenant, std::uint64_t bytes) {
  if (bytes > 0) parts_->changes.reserve(tenant, bytes);
}

void Durables::release(const Tenant& tenant, std::uint64_t bytes) {
  if (bytes > 0 && parts_ != nullptr) parts_->changes.release(tenant, bytes);
}

void Durables::write(const Tenant& tenant, NamedResults results, std::uint64_t reserved_bytes,
                     Completion<std::vector<TensorInfo>> done) {
  const auto needs_disk = [&](const NameWrite& write) {
    return write.durable || parts_->changes.involves(tenant, write.name);
  };
  if (parts_ != nullptr && std::ranges::any_of(results.writes, needs_disk)) {
    return parts_->changes.write(tenant, std::move(results), reserved_bytes, std::move(done));
  }
  release(tenant, reserved_bytes);
  if (const Status status = check(tenant, results).status(); !status.ok()) return done(status);
  std::vector<TensorInfo> written;
  written.reserve(results.writes.size());
  for (std::size_t i = 0; i < results.writes.size(); ++i) {
    Resident& resident = results.residents[i];
    resident.info.name = std::move(results.writes[i].name);
    resident.info.generation = state_.names.take_generation();
    written.push_back(resident.info);
    state_.names.write(tenant, std::move(resident));
  }
  done(std::move(written));
}

void Durables::erase(const Tenant& tenant, const TensorRef& ref,
                     std::function<void(const Status&)> done) {
  const std::string& name = std::get<NamedId>(ref.id).name;
  if (parts_ != nullptr && parts_->changes.involves(tenant, name)) {
    return parts_->changes.erase(tenant, ref, std::move(done));
  }
  const Status status = state_.names.check_erase(tenant, ref);
  if (status.ok()) state_.names.erase(tenant, name);
  done(status);
}

void Durables::report(std::map<Tenant, TenantStatus>& tenants) const {
  for (const auto& [tenant, usage] : state_.names.usage()) {
    tenants[tenant].disk_used_bytes = usage.disk_bytes;
  }
}

std::vector<std::string> Durables::damaged_files(const Caller& caller) const {
  const std::map<std::string, StoredRef>& damaged = state_.names.damaged();
  std::vector<std::string> lines;
  if (damaged.empty()) return lines;
  const std::string prefix = caller.admin ? "" : file_key_prefix(caller.tenant);
  for (auto next = damaged.lower_bound(prefix);
       next != damaged.end() && next->first.starts_with(prefix) && lines.size() < kMostDamagedShown;
       ++next) {
    const StoredFile& file = *next->second;
    const std::string& name = file.header.name;
    lines.push_back(absl::StrCat(file.id.name(), name.empty() ? "" : ", with " + quote(name), ": ",
                                 file.fault));
  }
  return lines;
}

}  // namespace telemat
