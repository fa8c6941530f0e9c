// Device and pinned memory: where it lies, who can reach it, and who has used it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "tests/stand_in/timeline.h"

struct CUmemPoolHandle_st {
  int gpu = 0;
  std::set<int> peers{};
  bool spoiled = false;  ///< It was opened to a GPU that cannot reach it.
};

namespace telemat::stand_in {

struct Use {
  std::size_t offset = 0;
  std::size_t size = 0;
  bool writes = false;
  Point point{};
};

struct Block {
  std::size_t size = 0;
  int gpu = 0;
  std::shared_ptr<CUmemPoolHandle_st> pool{};  ///< Null for pinned memory.
  bool portable = false;
  std::byte* registered = nullptr;  ///< The bytes, if they are the caller's own.
  std::vector<std::byte> contents{};
  std::vector<Use> uses{};

  /// Rubbish until written. Made at the first call, so that idle workspaces cost nothing.
  std::byte* data();
  bool reachable_from(int other) const;
  /// Whether `use` clashes with an earlier one that is not in its `past`.
  bool races(const Use& use, const Past& past) const;
};

/// A part of a block. It keeps the bytes alive for queued work, even after an early free.
struct Range {
  std::shared_ptr<Block> block;
  std::size_t offset = 0;
  std::size_t size = 0;

  std::byte* data() const { return block->data() + offset; }
};

class Memory {
 public:
  /// A device address is never used twice, and the host crashes if it reads there.
  void* add(Block block);
  void remove(const void* address);
  /// From `address` to the end of its block.
  std::optional<Range> find(const void* address) const;
  bool overlaps(const void* address, std::size_t size) const;

  std::size_t size() const { return blocks_.size(); }
  std::size_t bytes_on(int gpu) const;

 private:
  std::map<std::uintptr_t, std::shared_ptr<Block>> blocks_;
  std::uintptr_t next_address_ = std::uintptr_t{1} << 54;
};

}  // namespace telemat::stand_in
