#include "server/local/region_table.h"

namespace telemat::local {
namespace {

constexpr std::size_t kMostRegionsEach = 1024;

Status no_region(std::uint64_t number) {
  return error(reason::kRegionNotFound, "this connection has no region ", number,
               "; attach the memory on it first");
}

}  // namespace

Status RegionTable::check_room(std::size_t count) {
  const std::scoped_lock lock(mutex_);
  if (regions_.size() + count <= kMostRegionsEach) return OkStatus();
  return error(reason::kLimitExceeded, "a connection may have at most ", kMostRegionsEach,
               " regions; share fewer and larger ones");
}

void RegionTable::add(RegionRef region) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t number = region->number;
  if (!closed_) regions_.emplace(number, std::move(region));
}

StatusOr<RegionRef> RegionTable::remove(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  auto entry = regions_.extract(number);
  if (entry.empty()) return no_region(number);
  return std::move(entry.mapped());
}

StatusOr<HostMemory> RegionTable::find(std::uint64_t number, ByteRange range) {
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find(number);
  if (found == regions_.end()) return no_region(number);
  const std::span<std::byte> bytes = found->second->bytes;
  if (range.offset > bytes.size() || range.size_bytes > bytes.size() - range.offset) {
    return error(reason::kSizeMismatch, "a range of ", range.size_bytes, " bytes at offset ",
                 range.offset, " does not fit region ", number, ", which has ", bytes.size(),
                 " bytes");
  }
  return HostMemory{bytes.subspan(range.offset, range.size_bytes), found->second};
}

void RegionTable::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  regions_.clear();
}

}  // namespace telemat::local
