#include "server/scheduler/range_set.h"

#include <algorithm>

namespace telemat {

void RangeSet::insert(ByteRange range) {
  if (range.size_bytes == 0) return;
  std::uint64_t start = range.offset;
  std::uint64_t end = range.end();
  auto run = runs_.upper_bound(start);
  if (run != runs_.begin() && std::prev(run)->second >= start) --run;
  for (; run != runs_.end() && run->first <= end; run = runs_.erase(run)) {
    start = std::min(start, run->first);
    end = std::max(end, run->second);
    size_bytes_ -= run->second - run->first;
  }
  runs_.emplace(start, end);
  size_bytes_ += end - start;
}

void RangeSet::erase(ByteRange range) {
  if (range.size_bytes == 0) return;
  const auto run = std::prev(runs_.upper_bound(range.offset));
  if (run->second > range.end()) runs_.emplace(range.end(), run->second);
  run->second = range.offset;
  if (run->first == run->second) runs_.erase(run);
  size_bytes_ -= range.size_bytes;
}

std::vector<ByteRange> RangeSet::gaps(ByteRange within, std::size_t most) const {
  std::vector<ByteRange> found;
  std::uint64_t at = within.offset;
  auto run = runs_.upper_bound(at);
  if (run != runs_.begin()) at = std::max(at, std::prev(run)->second);
  while (at < within.end() && found.size() < most) {
    const bool last = run == runs_.end() || run->first >= within.end();
    found.push_back({at, (last ? within.end() : run->first) - at});
    if (last) break;
    at = (run++)->second;
  }
  return found;
}

std::optional<std::uint64_t> RangeSet::first_fit(std::uint64_t size_bytes,
                                                 std::uint64_t end) const {
  std::uint64_t at = 0;
  for (const auto& [start, stop] : runs_) {
    if (start - at >= size_bytes) return at;
    at = stop;
  }
  return end - at >= size_bytes ? std::optional(at) : std::nullopt;
}

}  // namespace telemat
