// Bytes of any size that need not all be in memory. Failures throw std::system_error.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace telemat::formats {

/// A read-only view that shares the ownership of what it shows.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string text);
  /// The caller keeps the memory alive, unless `owner` does.
  explicit Bytes(std::span<const std::byte> memory, std::shared_ptr<const void> owner = nullptr)
      : owner_(std::move(owner)), span_(memory) {}

  /// The file at `path`, or standard input for "-". It is mapped if it can be, and else spooled.
  static Bytes of_file(const std::string& path);
  /// The first `size` bytes of a file, which the caller may then close. Empty if that fails.
  static Bytes map(int descriptor, std::size_t size);

  std::span<const std::byte> span() const { return span_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(span_.data()), size()}; }
  std::size_t size() const { return span_.size(); }

  /// The range must lie within this.
  Bytes part(std::size_t offset, std::size_t size = std::dynamic_extent) const;

  /// Lets go of the pages of a mapped file, which come back when they are read. Thread-safe.
  void evict() const;

 private:
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> span_;
  std::span<std::byte> mapping_;
};

/// Keeps the memory of one pass over a mapped file small.
class Sweep {
 public:
  explicit Sweep(Bytes bytes) : bytes_(std::move(bytes)) {}

  void reached(std::size_t offset) {
    if (offset - evicted_at_ < kStrideBytes) return;
    bytes_.evict();
    evicted_at_ = offset;
  }

 private:
  static constexpr std::size_t kStrideBytes = std::size_t{16} << 20;

  Bytes bytes_;
  std::size_t evicted_at_ = 0;
};

/// Gathers bytes in memory, and once they are many, in a nameless file in TMPDIR or /var/tmp.
class Spool {
 public:
  Spool() = default;
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  void append(std::string_view bytes);
  template <class T>
  void append_values(std::span<T> values) {
    append({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  std::size_t size() const { return written_ + pending_.size(); }

  /// To be called once, last.
  Bytes finish();

 private:
  void flush();

  std::string pending_;
  std::string folder_;
  int file_ = -1;
  std::size_t written_ = 0;
};

}  // namespace telemat::formats
