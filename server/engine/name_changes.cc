#include "server/engine/name_changes.h"

#include <spdlog/spdlog.h>

namespace telemat {
namespace {

/// All but the generation and the checksum.
StatusOr<StoredFile> file_for(const Tenant& tenant, const std::string& name,
                              const Resident& resident) {
  StoredFile file{.header = {tenant, name, 0, resident.info.type, resident.info.shards.size() > 1}};
  ASSIGN_OR_RETURN(const std::string start, encode_header(file.header));
  file.size_bytes = start.size() + resident.info.type.size_bytes();
  return file;
}

}  // namespace

bool NameChanges::involves(const Tenant& tenant, const std::string& name) const {
  return state_.names.file_of(tenant, name) != nullptr ||
         (!lines_.empty() && lines_.contains({tenant, name})) ||
         (!doubtful_.empty() && doubtful_.contains({tenant, name}));
}

StatusOr<std::uint64_t> NameChanges::check(const Tenant& tenant,
                                           const NamedResults& results) const {
  std::uint64_t added = 0;
  std::uint64_t freed = 0;
  for (std::size_t i = 0; i < results.writes.size(); ++i) {
    const NameWrite& write = results.writes[i];
    const StoredRef old = state_.names.file_of(tenant, write.name);
    if (!write.durable && old == nullptr) continue;
    RETURN_IF_ERROR(folder_failure_);
    ASSIGN_OR_RETURN(const StoredFile file, file_for(tenant, write.name, results.residents[i]));
    added += file.size_bytes;
    if (old != nullptr && old->header.generation != 0) freed += old->size_bytes;
  }
  if (added <= freed) return 0;
  const std::uint64_t growth = added - freed;
  const std::optional<std::uint64_t> quota = state_.terms_of(tenant).disk_bytes;
  if (!quota) return growth;
  const auto usage = state_.names.usage().find(tenant);
  const auto reserved = reserved_bytes_.find(tenant);
  const std::uint64_t taken = (usage != state_.names.usage().end() ? usage->second.disk_bytes : 0) +
                              (reserved != reserved_bytes_.end() ? reserved->second : 0);
  if (taken <= *quota && growth <= *quota - taken) return growth;
  return error(reason::kQuotaExceeded, "the job needs ", format_bytes(growth),
               " more on disk, and ", format_bytes(taken), " of tenant ", quote(tenant),
               "'s disk quota of ", format_bytes(*quota),
               " is taken; delete durable tensors, or ask for a larger quota");
}

void NameChanges::write(const Tenant& tenant, NamedResults results, std::uint64_t reserved_bytes,
                        Completion<std::vector<TensorInfo>> done) {
  std::vector<std::string> names;
  names.reserve(results.writes.size());
  for (const NameWrite& write : results.writes) names.push_back(write.name);
  enqueue(std::make_shared<Change>(Change{.tenant = tenant,
                                          .names = std::move(names),
                                          .results = std::move(results),
                                          .done = std::move(done),
                                          .reserved_bytes = reserved_bytes}));
}

void NameChanges::erase(const Tenant& tenant, const TensorRef& ref,
                        std::function<void(const Status&)> done) {
  if (!deletes_.allows(tenant)) {
    return done(error(reason::kBusy, "at most ", deletes_.limit(),
                      " deletes may wait for the disk ", "(--max-queued-jobs)", deletes_.note(),
                      "; try again soon"));
  }
  deletes_.take(tenant);
  auto answer = [done = std::move(done)](const auto& outcome) { done(outcome.status()); };
  enqueue(std::make_shared<Change>(Change{.tenant = tenant,
                                          .names = {std::get<NamedId>(ref.id).name},
                                          .erased = ref,
                                          .done = std::move(answer)}));
}

void NameChanges::enqueue(const ChangeRef& change) {
  for (const std::string& name : change->names) {
    std::list<ChangeRef>& line = lines_[{change->tenant, name}];
    change->lines_ahead += line.empty() ? 0 : 1;
    line.push_back(change);
  }
  if (change->lines_ahead == 0) ready_.push_back(change);
  disk_.stir();
}

void NameChanges::advance() {
  for (; !ready_.empty(); ready_.pop_front()) begin(ready_.front());
  saves_.advance();
}

/// Nothing else can change its names from now on, so the verdict holds until it is committed.
Status NameChanges::judge(Change& change) {
  const Tenant& tenant = change.tenant;
  unreserve(change);
  RETURN_IF_ERROR(closed_);
  for (const std::string& name : change.names) {
    if (doubtful_.contains({tenant, name})) return folder_failure_;
    if (StoredRef old = state_.names.file_of(tenant, name)) change.stale.push_back(std::move(old));
  }
  if (change.erased) return state_.names.check_erase(tenant, *change.erased);
  ASSIGN_OR_RETURN(const std::size_t added, state_.names.check(tenant, change.results.writes));
  ASSIGN_OR_RETURN(change.reserved_bytes, check(tenant, change.results));
  reserve(tenant, change.reserved_bytes);
  change.reserved_names = added;
  state_.names.reserve(tenant, added);
  return OkStatus();
}

void NameChanges::begin(const ChangeRef& change) {
  if (const Status verdict = judge(*change); !verdict.ok()) return finish(*change, verdict);
  const Tenant& tenant = change->tenant;
  std::vector<Resident> durable;
  for (std::size_t i = 0; i < change->results.writes.size(); ++i) {
    const NameWrite& write = change->results.writes[i];
    Resident& resident = change->results.residents[i];
    TensorInfo& info = resident.info;
    info.name = write.name;
    info.generation = state_.names.take_generation();
    info.durable = write.durable || state_.names.file_of(tenant, write.name) != nullptr;
    if (!info.durable) continue;
    resident.file = std::make_shared<StoredFile>(*file_for(tenant, write.name, resident));
    resident.file->id =
        change->fresh.emplace_back(FileId{file_key(tenant, write.name), info.generation});
    resident.file->header.generation = info.generation;
    resident.file->last_use = state_.loop.now();
    durable.push_back(resident);
  }
  if (durable.empty()) return change->stale.empty() ? publish(change) : commit(change);
  saves_.start(tenant, std::move(durable), [this, change](const Status& saved) {
    saved.ok() ? commit(change) : abandon(change, saved);
  });
}

void NameChanges::commit(const ChangeRef& change) {
  if (!folder_failure_.ok()) return abandon(change, folder_failure_);
  std::vector<DataFolder::Stale> stale;
  stale.reserve(change->stale.size());
  for (const StoredRef& file : change->stale) stale.push_back({file->id, !file->fault.empty()});
  const auto failure = std::make_shared<Status>();
  const auto work = [this, fresh = change->fresh, stale, failure] {
    Status status = disk_.folder().commit(fresh, stale);
    *failure = disk_.folder().failure();
    return status;
  };
  const auto then = [this, change, stale, failure](const Status& status) {
    note_failure(*failure);
    if (!status.ok()) {
      for (const std::string& name : change->names) {
        if (!failure->ok()) doubtful_.emplace(change->tenant, name);
      }
      return abandon(change, status);
    }
    for (const auto& [id, damaged] : stale) {
      if (damaged) spdlog::warn("set aside {} as {}", id.name(), id.name(kSetAsideEnding));
    }
    publish(change);
  };
  disk_.run(Disk::Line::kCommits, change->tenant, work, then);
}

void NameChanges::note_failure(const Status& failure) {
  if (failure.ok() || !folder_failure_.ok()) return;
  folder_failure_ = failure;
  spdlog::error("{}", std::string(failure.message()));
}

void NameChanges::reserve_generations(std::uint64_t limit) {
  const auto failure = std::make_shared<Status>();
  const auto work = [this, limit, failure] {
    Status status = disk_.folder().reserve_generations(limit);
    *failure = disk_.folder().failure();
    return status;
  };
  disk_.run(Disk::Line::kCommits, {}, work, [this, failure](const Status& status) {
    note_failure(*failure);
    if (!status.ok()) spdlog::error("cannot record generations: {}", std::string(status.message()));
  });
}

/// The answer waits for the replaced files to go, so that their room is free by then.
void NameChanges::publish(const ChangeRef& change) {
  unreserve(*change);
  if (change->erased) state_.names.erase(change->tenant, change->names[0]);
  for (Resident& resident : change->results.residents) {
    change->written.push_back(resident.info);
    state_.names.write(change->tenant, std::move(resident));
  }
  const auto left = std::make_shared<std::size_t>(change->stale.size() + 1);
  const auto removed = [this, change, left] {
    if (--*left == 0) finish(*change, OkStatus());
  };
  for (const StoredRef& file : change->stale) disk_.remove_retired(change->tenant, *file, removed);
  removed();
}

void NameChanges::abandon(const ChangeRef& change, const Status& status) {
  const auto work = [this, fresh = change->fresh] {
    for (const FileId& id : fresh) disk_.folder().discard(id, kTemporaryEnding);
    return OkStatus();
  };
  if (has_reason(status, reason::kDiskFull) || has_reason(status, reason::kDiskError)) {
    spdlog::warn("cannot change {} of tenant {}: {}", quote(change->names[0]),
                 quote(change->tenant), std::string(status.message()));
  }
  disk_.run(Disk::Line::kWrites, change->tenant, work,
            [this, change, status](const Status&) { finish(*change, status); });
}

void NameChanges::unreserve(Change& change) {
  release(change.tenant, std::exchange(change.reserved_bytes, 0));
  state_.names.release(change.tenant, std::exchange(change.reserved_names, 0));
}

/// The caller must hold the change, since its lines let go of it.
void NameChanges::finish(Change& change, const Status& status) {
  unreserve(change);
  if (change.erased) deletes_.give_back(change.tenant);
  for (const std::string& name : change.names) {
    const auto line = lines_.find({change.tenant, name});
    line->second.pop_front();
    if (line->second.empty()) {
      lines_.erase(line);
    } else if (const ChangeRef& next = line->second.front(); --next->lines_ahead == 0) {
      ready_.push_back(next);
      disk_.stir();
    }
  }
  change.results = {};
  const auto done = std::exchange(change.done, nullptr);
  if (status.ok()) return done(std::move(change.written));
  // A job that was saving was running when the device failed.
  const Status& fault = state_.scheduler->fault();
  done(!change.erased && !fault.ok() && has_reason(status, reason::kStopping) ? fault : status);
}

void NameChanges::close(const Status& status) {
  closed_.Update(status);
  saves_.fail_all(closed_);
}

}  // namespace telemat
