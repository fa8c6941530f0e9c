#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/program.h"
#include "server/store/resident.h"

namespace telemat {

inline constexpr std::size_t kMaxNameBytes = 200;

/// Every tenant's named tensors.
class Names {
 public:
  /// Generations count up from `first_generation`, which must exceed any that clients have seen.
  Names(std::uint64_t first_generation, std::size_t max_names)
      : next_generation_(first_generation), max_names_(max_names) {}

  StatusOr<Resident> find(const Tenant& tenant, const NamedId& id) const;

  /// Up to `most` names that start with `prefix` and sort after `after`.
  std::vector<TensorInfo> list(const Tenant& tenant, const std::string& prefix,
                               const std::string& after, std::size_t most) const;

  /// Whether all of `writes` could be made now.
  Status check(const Tenant& tenant, std::span<const NameWrite> writes) const;

  /// Makes a write that `check` has just passed, and returns its generation.
  std::uint64_t write(const Tenant& tenant, const std::string& name, Resident resident);

  Status erase(const Tenant& tenant, const NamedId& id);

  std::size_t size() const { return residents_.size(); }

 private:
  std::map<std::pair<Tenant, std::string>, Resident> residents_;
  std::uint64_t next_generation_;
  std::size_t max_names_;
};

}  // namespace telemat
