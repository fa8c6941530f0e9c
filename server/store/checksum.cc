#include "server/store/checksum.h"

#include <zlib.h>

namespace telemat {

std::uint32_t crc_of(std::span<const std::byte> bytes) {
  return static_cast<std::uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

void Checksum::add(std::uint64_t offset, std::size_t size_bytes, std::uint32_t crc) {
  early_.emplace(offset, Block{size_bytes, crc});
  for (auto next = early_.begin(); next != early_.end() && next->first == size_bytes_;
       next = early_.erase(next)) {
    const Block& block = next->second;
    crc_ = static_cast<std::uint32_t>(
        crc32_combine(crc_, block.crc, static_cast<z_off_t>(block.size_bytes)));
    size_bytes_ += block.size_bytes;
  }
}

}  // namespace telemat
