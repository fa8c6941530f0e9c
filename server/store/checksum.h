#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

namespace telemat {

/// zlib's CRC-32.
std::uint32_t crc_of(std::span<const std::byte> bytes);

/// Joins the CRCs of a run's blocks, which may come in any order.
class Checksum {
 public:
  void add(std::uint64_t offset, std::size_t size_bytes, std::uint32_t crc);

  /// How much of the start has come with no gap, and the CRC of that.
  std::uint64_t size_bytes() const { return size_bytes_; }
  std::uint32_t crc() const { return crc_; }

 private:
  struct Block {
    std::size_t size_bytes;
    std::uint32_t crc;
  };

  std::uint64_t size_bytes_ = 0;
  std::uint32_t crc_ = 0;
  std::map<std::uint64_t, Block> early_;  ///< By offset.
};

}  // namespace telemat
