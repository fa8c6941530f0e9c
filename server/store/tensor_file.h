// The file that holds one durable tensor: a safetensors file, which docs/durable.md describes. All
// of this is pure.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/request.h"
#include "telemat/types.h"

namespace telemat {

inline constexpr std::uint64_t kFileFormat = 1;

/// Headers are padded to a multiple of this.
inline constexpr std::size_t kHeaderAlignment = 4096;
inline constexpr std::size_t kLargestHeaderBytes = std::size_t{64} << 10;

struct FileHeader {
  Tenant tenant{};
  std::string name{};
  std::uint64_t generation = 0;
  TensorType type{};
  bool sharded = false;
  std::uint32_t data_crc = 0;
  bool operator==(const FileHeader&) const = default;
};

/// All that comes before the elements, whose size depends on neither the generation nor the
/// checksum. It fails if the tenant or the name is not UTF-8, or is far too long.
StatusOr<std::string> encode_header(const FileHeader& header);

/// `start` is the start of a file of `file_bytes`: enough for its header, which is at most
/// kLargestHeaderBytes. The elements are the end of the file. Any input is safe. An error is
/// reason::kDamagedFile, with a clause that names the fault.
StatusOr<FileHeader> parse_header(std::string_view start, std::uint64_t file_bytes);

/// How much of the file `parse_header` needs, judging by its first 8 bytes.
std::size_t bytes_to_parse(std::string_view start);

}  // namespace telemat
