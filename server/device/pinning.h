#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace telemat {

/// A driver takes no other call while it pins, so Device::pin works in pieces. One copy must lie
/// within one of them. Gives the start of `memory`, up to where its first piece ends.
inline std::span<std::byte> first_pinned_piece(std::span<std::byte> memory) {
  constexpr std::size_t kPieceBytes = std::size_t{8} << 20;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(memory.data()) % kPieceBytes;
  return memory.first(std::min(memory.size(), kPieceBytes - lead));
}

}  // namespace telemat
