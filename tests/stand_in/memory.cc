#include "tests/stand_in/memory.h"

#include <algorithm>
#include <bit>

namespace telemat::stand_in {

std::byte* Block::data() {
  if (registered != nullptr) return registered;
  contents.resize(size, std::byte{0xA5});
  return contents.data();
}

bool Block::reachable_from(int other) const {
  return other == gpu || (pool == nullptr ? portable : pool->peers.contains(other));
}

bool Block::races(const Use& use, const Past& past) const {
  return std::ranges::any_of(uses, [&](const Use& earlier) {
    const bool overlap =
        use.offset < earlier.offset + earlier.size && earlier.offset < use.offset + use.size;
    return overlap && (use.writes || earlier.writes) && !past.includes(earlier.point);
  });
}

void* Memory::add(Block block) {
  constexpr std::uintptr_t kSpacing = std::uintptr_t{1} << 34;
  const auto kept = std::make_shared<Block>(std::move(block));
  void* address = kept->pool ? std::bit_cast<void*>(next_address_ += kSpacing) : kept->data();
  blocks_.emplace(reinterpret_cast<std::uintptr_t>(address), kept);
  return address;
}

void Memory::remove(const void* address) {
  blocks_.erase(reinterpret_cast<std::uintptr_t>(address));
}

std::optional<Range> Memory::find(const void* address) const {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  const auto after = blocks_.upper_bound(number);
  if (after == blocks_.begin()) return std::nullopt;
  const auto& [start, block] = *std::prev(after);
  const std::size_t offset = number - start;
  if (offset >= block->size) return std::nullopt;
  return Range{block, offset, block->size - offset};
}

bool Memory::overlaps(const void* address, std::size_t size) const {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  const auto next = blocks_.lower_bound(number);
  return find(address) || (next != blocks_.end() && next->first - number < size);
}

std::size_t Memory::bytes_on(int gpu) const {
  std::size_t total = 0;
  for (const auto& [start, block] : blocks_) {
    if (block->pool != nullptr && block->gpu == gpu) total += block->size;
  }
  return total;
}

}  // namespace telemat::stand_in
