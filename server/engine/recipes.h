#pragma once

#include <list>
#include <map>
#include <memory>

#include "core/inference.h"
#include "core/request.h"
#include "server/plan/stacking.h"

namespace telemat {

/// A checked program, less its operands' elements and the ids and names that it reads and writes.
struct Recipe {
  std::uint64_t number = 0;  ///< Never used for another; 0 if it is too long to be kept.
  Program program;
  std::vector<ValueType> types;
  StatusOr<std::size_t> reply_bytes = 0;
  std::optional<Stacking> stacking{};  ///< Set if jobs of it may be merged.
};

using RecipeRef = std::shared_ptr<const Recipe>;

/// Checks programs, and keeps the ones that were used last. Tenants share none.
class Recipes {
 public:
  Recipes(std::size_t capacity, std::size_t devices) : capacity_(capacity), devices_(devices) {}

  /// `inputs` are the types of the program's.
  StatusOr<RecipeRef> check(const Tenant& tenant, const Program& program,
                            std::vector<ValueType> inputs);

 private:
  struct Entry {
    std::string outline;
    RecipeRef recipe;
  };
  struct Key {
    std::string_view outline;  ///< All but the nodes.
    std::span<const Node> nodes;
    bool operator<(const Key& other) const;
  };

  std::size_t capacity_;
  std::size_t devices_;
  std::uint64_t made_ = 0;
  std::string outline_;  ///< Kept for its memory.
  std::list<Entry> recent_;
  std::map<Key, std::list<Entry>::iterator> index_;
};

}  // namespace telemat
