#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/program.h"
#include "core/ration.h"
#include "server/store/resident.h"
#include "server/store/stored_file.h"
#include "telemat/status.h"

namespace telemat {

inline constexpr std::size_t kMaxNameBytes = 200;

/// Every tenant's named tensors. A name whose file was damaged at the start is known only by the
/// file's key: it is not listed or counted, but it exists for whoever asks for it.
class Names {
 public:
  /// Generations count up from `first_generation`, which must exceed any that clients have seen.
  Names(std::uint64_t first_generation, std::size_t max_names, bool several_tenants = false)
      : next_generation_(first_generation), ration_(max_names, several_tenants) {}

  /// It fails if the name's file is damaged.
  StatusOr<Resident> find(const Tenant& tenant, const NamedId& id) const;

  /// Up to `most` names that start with `prefix` and sort after `after`.
  std::vector<TensorInfo> list(const Tenant& tenant, const std::string& prefix,
                               const std::string& after, std::size_t most) const;

  /// Whether all of `writes` could be made now, and if so how many would add a name.
  StatusOr<std::size_t> check(const Tenant& tenant, std::span<const NameWrite> writes) const;
  /// Whether the name in `ref` could be erased now.
  Status check_erase(const Tenant& tenant, const TensorRef& ref) const;

  /// Keeps room for names that `check` has passed and that will be written later.
  void reserve(const Tenant& tenant, std::size_t names) { ration_.take(tenant, names); }
  void release(const Tenant& tenant, std::size_t names) { ration_.give_back(tenant, names); }

  std::uint64_t next_generation() const { return next_generation_; }
  std::uint64_t take_generation() { return next_generation_++; }
  void skip_to(std::uint64_t generation) { next_generation_ = generation; }

  /// `resident` has its name and generation.
  void write(const Tenant& tenant, Resident resident);
  void erase(const Tenant& tenant, const std::string& name);

  /// Names a file that was found at the start, which may be damaged.
  void restore(const StoredRef& file);
  /// Null unless the name is durable.
  StoredRef file_of(const Tenant& tenant, const std::string& name) const;

  // These three do nothing if the file's name has been replaced or erased.
  void loaded(const StoredFile& file, ValueRef value, std::vector<Shard> shards);
  /// Also nothing unless the name has `value`.
  void unload(const StoredFile& file, const Value* value);
  void note_damage(const StoredRef& file);

  /// The durable tensors whose value nothing else holds, least recently used first.
  std::vector<const Resident*> idle_durables() const;
  /// By key.
  const std::map<std::string, StoredRef>& damaged() const { return damaged_; }

  struct Usage {
    std::size_t names = 0;
    std::uint64_t disk_bytes = 0;
  };
  const std::map<Tenant, Usage>& usage() const { return usage_; }
  std::size_t size() const { return residents_.size(); }
  void report(std::map<Tenant, TenantStatus>& tenants) const;

 private:
  Resident* holder_of(const StoredFile& file);
  StoredRef damaged_file(const Tenant& tenant, const std::string& name) const;
  void forget_file(const Tenant& tenant, const std::string& name, Resident* resident);

  std::map<std::pair<Tenant, std::string>, Resident> residents_;
  std::set<const Resident*> loaded_;  ///< The durable ones that have a value.
  std::map<std::string, StoredRef> damaged_;
  std::map<Tenant, Usage> usage_;
  std::uint64_t next_generation_;
  Ration ration_;
};

}  // namespace telemat
