#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "core/error.h"

namespace telemat {

/// The error for a write that has failed with `number`, an errno. `what` is such as "cannot sync".
Status disk_error(const std::string& what, int number);
/// The same for a read of a tensor's file: reason::kDamagedFile, unless the fault is the process's.
Status read_error(int number);

/// Owns an open file or folder. Its calls block, and any threads may make them at once.
class DiskFile {
 public:
  explicit DiskFile(int descriptor = -1) : descriptor_(descriptor) {}
  DiskFile(DiskFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  DiskFile& operator=(DiskFile other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~DiskFile();

  bool is_open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  /// Fills all of `bytes`.
  Status read(std::uint64_t offset, std::span<std::byte> bytes) const;
  /// The disk starts on them at once, so that `sync` has little left to wait for.
  Status write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  Status sync() const;

 private:
  int descriptor_;
};

}  // namespace telemat
