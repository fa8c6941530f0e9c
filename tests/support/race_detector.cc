#include "tests/support/race_detector.h"

#include <algorithm>

namespace telemat::testing {

void RaceDetector::join(Moment& into, const Moment& other) {
  for (std::size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], other[i]);
}

void RaceDetector::allocate(const std::byte* start, std::size_t size,
                            std::optional<std::size_t> device) {
  blocks_.emplace(start, Block{size, device});
}

void RaceDetector::free(const std::byte* start) {
  const auto block = blocks_.extract(start);
  if (!std::ranges::all_of(block.mapped().uses,
                           [&](const Use& use) { return use.before(host_); })) {
    report("a free is not ordered after every use");
  }
}

RaceDetector::Moment RaceDetector::record(std::size_t stream) {
  join(streams_[stream], host_);
  return streams_[stream];
}

bool RaceDetector::touch(std::size_t stream, const Access& access, bool write) {
  if (access.bytes.empty()) return true;
  const auto above = blocks_.upper_bound(access.start);
  const auto found = above == blocks_.begin() ? blocks_.end() : std::prev(above);
  Footprint bytes = access.bytes;
  const auto is_inside = [&](ByteRange run) {
    return run.offset < found->second.size && run.end() <= found->second.size;
  };
  if (found != blocks_.end()) {
    for (ByteRange& run : bytes) run.offset += access.start - found->first;
  }
  if (found == blocks_.end() || !std::ranges::all_of(bytes, is_inside)) {
    report("an access is outside every allocation");
    return false;
  }
  Block& block = found->second;
  if (block.device ? *block.device != access.device : !access.or_pinned) {
    report("an access reaches memory that it has no link to");
  }

  Moment& now = streams_[stream];
  join(now, host_);
  std::erase_if(block.uses, [&](const Use& use) { return use.before(host_); });
  const bool races = std::ranges::any_of(block.uses, [&](const Use& use) {
    return (write || use.write) && !use.before(now) && overlap(use.bytes, bytes);
  });
  const auto is_written = [&](ByteRange run) { return block.written.gaps(run, 1).empty(); };
  if (write) {
    if (races) report("a write is not ordered after another access");
    for (const ByteRange run : bytes) block.written.insert(run);
  } else if (races || (block.device && !std::ranges::all_of(bytes, is_written))) {
    report("a read is not ordered after its write");
  }
  block.uses.push_back({stream, ++now[stream], std::move(bytes), write});
  return true;
}

}  // namespace telemat::testing
