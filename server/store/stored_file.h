// The tensors' files in the data folder, and their names.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/clock.h"
#include "server/store/tensor_file.h"

namespace telemat {

// How a file's name ends says what it is.
inline constexpr const char* kLiveEnding = ".safetensors";
inline constexpr const char* kTemporaryEnding = ".tmp";     ///< Not committed.
inline constexpr const char* kRetiredEnding = ".old";       ///< Replaced or deleted.
inline constexpr const char* kSetAsideEnding = ".damaged";  ///< The same, and kept for people.

/// Stands for a tenant and a name in a path. It starts with the tenant's prefix.
std::string file_key(const Tenant& tenant, const std::string& name);
std::string file_key_prefix(const Tenant& tenant);

struct FileId {
  std::string key{};
  std::uint64_t generation = 0;

  std::string name(const char* ending = kLiveEnding) const;
  /// Empty unless `name(ending)` would give exactly this.
  static std::optional<FileId> parse(std::string_view name, std::string_view ending);
};

/// Empty unless `text` is a number as the server writes one.
std::optional<std::uint64_t> parse_decimal(std::string_view text);

/// What is known of one generation of a durable tensor. The engine's lock guards it.
struct StoredFile {
  FileId id{};
  FileHeader header{};  ///< Blank if the file was already damaged at the start.
  std::uint64_t size_bytes = 0;
  std::string fault{};  ///< Empty unless it is damaged.
  Time last_use{};
  std::size_t loads = 0;  ///< Under way.
  bool retired = false;   ///< It is to be removed once it has no loads.

  std::uint64_t data_offset() const { return size_bytes - header.type.size_bytes(); }
};

using StoredRef = std::shared_ptr<StoredFile>;

/// What a use of the tensor `name` gets if its file is damaged.
Status damage_error(const std::string& name, const FileId& file, const std::string& fault);

}  // namespace telemat
