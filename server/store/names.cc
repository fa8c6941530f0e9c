#include "server/store/names.h"

#include <algorithm>

namespace telemat {
namespace {

bool has_control_character(const std::string& name) {
  unsigned char previous = 0;
  return std::ranges::any_of(name, [&](unsigned char byte) {
    const bool upper_range = std::exchange(previous, byte) == 0xc2 && byte < 0xa0;
    return byte < 0x20 || byte == 0x7f || upper_range;
  });
}

Status check_name(const std::string& name) {
  if (name.empty() || name.size() > kMaxNameBytes || has_control_character(name)) {
    return error(reason::kBadName, quote(name), " cannot be a name: use 1 to ", kMaxNameBytes,
                 " bytes with no control characters");
  }
  return OkStatus();
}

Status no_such_name(const std::string& name) {
  return error(reason::kNameNotFound, "there is no tensor named ", quote(name));
}

/// Generation 0 stands for a name that does not exist.
Status check_generation(const std::string& name, std::optional<std::uint64_t> wanted,
                        std::uint64_t actual) {
  if (!wanted || *wanted == actual) return OkStatus();
  const auto words = [](std::uint64_t generation) {
    return generation == 0 ? std::string("absent") : absl::StrCat("at generation ", generation);
  };
  return error(reason::kGenerationMismatch, quote(name), " is ", words(actual),
               ", and the request needs it ", words(*wanted), "; read it again");
}

}  // namespace

StatusOr<Resident> Names::find(const Tenant& tenant, const NamedId& id) const {
  RETURN_IF_ERROR(check_name(id.name));
  const auto found = residents_.find({tenant, id.name});
  if (found == residents_.end()) {
    const StoredRef file = damaged_file(tenant, id.name);
    return file != nullptr ? damage_error(id.name, file->id, file->fault) : no_such_name(id.name);
  }
  const Resident& resident = found->second;
  RETURN_IF_ERROR(check_generation(id.name, id.generation, resident.info.generation));
  if (resident.file != nullptr && !resident.file->fault.empty()) {
    return damage_error(id.name, resident.file->id, resident.file->fault);
  }
  return resident;
}

std::vector<TensorInfo> Names::list(const Tenant& tenant, const std::string& prefix,
                                    const std::string& after, std::size_t most) const {
  std::vector<TensorInfo> page;
  for (auto at = after < prefix ? residents_.lower_bound({tenant, prefix})
                                : residents_.upper_bound({tenant, after});
       at != residents_.end() && page.size() < most; ++at) {
    if (at->first.first != tenant || !at->first.second.starts_with(prefix)) break;
    page.push_back(at->second.info);
  }
  return page;
}

StatusOr<std::size_t> Names::check(const Tenant& tenant, std::span<const NameWrite> writes) const {
  std::set<std::string_view> seen;
  std::size_t added = 0;
  for (const NameWrite& write : writes) {
    RETURN_IF_ERROR(check_name(write.name));
    if (!seen.insert(write.name).second) {
      return error(reason::kBadRequest, "the job writes ", quote(write.name), " twice");
    }
    if (const auto found = residents_.find({tenant, write.name}); found != residents_.end()) {
      RETURN_IF_ERROR(
          check_generation(write.name, write.if_generation, found->second.info.generation));
      continue;
    }
    const StoredRef file = damaged_file(tenant, write.name);
    RETURN_IF_ERROR(check_generation(write.name, write.if_generation,
                                     file != nullptr ? file->id.generation : 0));
    if (!ration_.allows(tenant, ++added)) {
      return error(ration_.refusal(tenant, added), "the server holds at most ", ration_.limit(),
                   " named tensors (--max-tensors)", ration_.note(), "; delete some");
    }
  }
  return added;
}

Status Names::check_erase(const Tenant& tenant, const TensorRef& ref) const {
  const auto& id = std::get<NamedId>(ref.id);
  RETURN_IF_ERROR(check_name(id.name));
  if (const auto found = residents_.find({tenant, id.name}); found != residents_.end()) {
    RETURN_IF_ERROR(check_generation(id.name, id.generation, found->second.info.generation));
    return check_expected(ref.type, found->second.info);
  }
  const StoredRef file = damaged_file(tenant, id.name);
  if (file == nullptr) return no_such_name(id.name);
  return check_generation(id.name, id.generation, file->id.generation);
}

void Names::write(const Tenant& tenant, Resident resident) {
  const auto [entry, added] = residents_.try_emplace({tenant, resident.info.name});
  Resident& held = entry->second;
  forget_file(tenant, resident.info.name, &held);
  held = std::move(resident);
  if (added) {
    ration_.take(tenant);
    ++usage_[tenant].names;
  }
  if (held.file == nullptr) return;
  usage_[tenant].disk_bytes += held.file->size_bytes;
  if (held.value != nullptr) loaded_.insert(&held);
}

void Names::erase(const Tenant& tenant, const std::string& name) {
  const auto found = residents_.find({tenant, name});
  if (found == residents_.end()) return forget_file(tenant, name, nullptr);
  forget_file(tenant, name, &found->second);
  residents_.erase(found);
  ration_.give_back(tenant);
  if (--usage_[tenant].names == 0) usage_.erase(tenant);
}

void Names::forget_file(const Tenant& tenant, const std::string& name, Resident* resident) {
  if (!damaged_.empty()) damaged_.erase(file_key(tenant, name));
  if (resident == nullptr || resident->file == nullptr) return;
  usage_[tenant].disk_bytes -= resident->file->size_bytes;
  loaded_.erase(resident);
}

void Names::restore(const StoredRef& file) {
  if (!file->fault.empty()) {
    damaged_[file->id.key] = file;
    return;
  }
  const FileHeader& header = file->header;
  write(header.tenant, {{header.name, header.generation, header.type, {}, true}, nullptr, file});
}

StoredRef Names::file_of(const Tenant& tenant, const std::string& name) const {
  const auto found = residents_.find({tenant, name});
  return found != residents_.end() ? found->second.file : damaged_file(tenant, name);
}

StoredRef Names::damaged_file(const Tenant& tenant, const std::string& name) const {
  if (damaged_.empty()) return nullptr;
  const auto found = damaged_.find(file_key(tenant, name));
  return found != damaged_.end() ? found->second : nullptr;
}

Resident* Names::holder_of(const StoredFile& file) {
  const auto found = residents_.find({file.header.tenant, file.header.name});
  return found != residents_.end() && found->second.file.get() == &file ? &found->second : nullptr;
}

void Names::loaded(const StoredFile& file, ValueRef value, std::vector<Shard> shards) {
  Resident* resident = holder_of(file);
  if (resident == nullptr) return;
  resident->value = std::move(value);
  resident->info.shards = std::move(shards);
  loaded_.insert(resident);
}

void Names::unload(const StoredFile& file, const Value* value) {
  Resident* resident = holder_of(file);
  if (resident == nullptr || resident->value.get() != value) return;
  resident->value = nullptr;
  resident->info.shards.clear();
  loaded_.erase(resident);
}

void Names::note_damage(const StoredRef& file) {
  if (holder_of(*file) != nullptr) damaged_[file->id.key] = file;
}

std::vector<const Resident*> Names::idle_durables() const {
  std::map<const Value*, std::int64_t> names_of;
  for (const Resident* resident : loaded_) ++names_of[resident->value.get()];
  std::vector<const Resident*> idle;
  for (const Resident* resident : loaded_) {
    if (resident->value.use_count() == names_of[resident->value.get()]) idle.push_back(resident);
  }
  std::ranges::sort(idle, {}, [](const Resident* resident) {
    return std::pair{resident->file->last_use, resident->info.generation};
  });
  return idle;
}

void Names::report(std::map<Tenant, TenantStatus>& tenants) const {
  for (const auto& [tenant, usage] : usage_) tenants[tenant].named_tensors = usage.names;
}

}  // namespace telemat
