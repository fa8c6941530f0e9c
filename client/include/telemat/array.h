#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "telemat/types.h"

namespace telemat {

namespace detail {
/// Throws unless `type` holds `wanted` and, if given, that many elements.
void require_type(const TensorType& type, DType wanted, std::optional<std::size_t> elements = {});
}  // namespace detail

/// A tensor's elements in this process's memory, row-major.
class Array {
 public:
  /// The elements start uninitialized.
  explicit Array(TensorType type);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::span<std::byte> bytes() { return {bytes_.get(), type_.size_bytes()}; }
  std::span<const std::byte> bytes() const { return {bytes_.get(), type_.size_bytes()}; }

  /// The elements, valid while this array lives. Throws if they have another type.
  template <Element T>
  std::span<const T> values() const& {
    detail::require_type(type_, dtype_of<T>);
    return {reinterpret_cast<const T*>(bytes_.get()), static_cast<std::size_t>(type_.elements())};
  }
  template <Element T>
  std::span<const T> values() && = delete;

  /// A copy of the elements. Throws if they have another type.
  template <Element T>
  std::vector<T> to_vector() const {
    const std::span<const T> all = values<T>();
    return {all.begin(), all.end()};
  }

 private:
  TensorType type_;
  std::unique_ptr<std::byte[]> bytes_;
};

}  // namespace telemat
