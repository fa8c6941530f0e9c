#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace telemat {

/// Compiled kernels in a folder, one file each. It is only a cache: a file that is missing,
/// damaged or another key's is a miss, and a failed write is logged. Threads and processes may
/// share the folder.
class DiskCache {
 public:
  DiskCache(std::filesystem::path folder, std::size_t max_files);

  std::optional<std::string> load(const std::string& key) const;

  /// Also removes the least recently used files beyond the limit.
  void store(const std::string& key, const std::string& content) const;

 private:
  std::filesystem::path path_of(const std::string& key) const;
  void prune() const;

  std::filesystem::path folder_;
  std::size_t max_files_;
};

}  // namespace telemat
