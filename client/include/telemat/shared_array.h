#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "telemat/types.h"

namespace telemat {

namespace detail {
struct HostBlock {
  std::shared_ptr<std::byte> memory;
  bool shared = false;
};
}  // namespace detail

/// Elements in this process, from Client::allocate. It may outlive its Client.
template <Element T>
class SharedArray {
 public:
  SharedArray() = default;
  SharedArray(SharedArray&& other) noexcept { swap(other); }
  SharedArray& operator=(SharedArray other) noexcept {
    swap(other);
    return *this;
  }
  ~SharedArray() = default;

  T* data() const { return reinterpret_cast<T*>(block_.memory.get()); }
  std::size_t size() const { return size_; }
  std::span<T> span() const { return {data(), size_}; }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }
  T& operator[](std::size_t index) const { return data()[index]; }

  /// Whether the server took the memory when it was allocated. If not, because it is on another
  /// host or at its limit, the elements travel as those of any array do.
  bool is_shared() const { return block_.shared; }

 private:
  friend class Client;

  SharedArray(detail::HostBlock block, std::size_t size) : block_(std::move(block)), size_(size) {}

  void swap(SharedArray& other) noexcept {
    std::swap(block_, other.block_);
    std::swap(size_, other.size_);
  }

  detail::HostBlock block_;
  std::size_t size_ = 0;
};

}  // namespace telemat
