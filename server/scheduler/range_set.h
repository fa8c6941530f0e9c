#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/program.h"

namespace telemat {

/// A set of byte offsets, held as its maximal runs.
class RangeSet {
 public:
  void insert(ByteRange range);
  /// `range` must be in the set.
  void erase(ByteRange range);

  /// The parts of `within` that are not in the set, in order, up to `most` of them.
  std::vector<ByteRange> gaps(ByteRange within, std::size_t most = SIZE_MAX) const;

  /// The start of the first gap of at least `size_bytes` below `end`.
  std::optional<std::uint64_t> first_fit(std::uint64_t size_bytes, std::uint64_t end) const;

  std::uint64_t size_bytes() const { return size_bytes_; }
  std::size_t runs() const { return runs_.size(); }

 private:
  std::map<std::uint64_t, std::uint64_t> runs_;  ///< From each run's start to its end.
  std::uint64_t size_bytes_ = 0;
};

}  // namespace telemat
