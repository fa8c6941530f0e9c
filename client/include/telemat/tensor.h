#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "telemat/array.h"
#include "telemat/future.h"
#include "telemat/types.h"

namespace telemat {

namespace detail {
struct Handle;
struct Access;
}  // namespace detail

/// A handle to an immutable tensor: one on the server, or one that recorded operations will make.
/// Copies are cheap and safe to use from any thread. The server frees a tensor when its last
/// handle goes. A handle keeps its connection open, so it may outlive its Client.
class Tensor {
 public:
  /// An empty handle, to be assigned to. Any other use throws.
  Tensor() = default;

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }

  /// Computes the tensor if need be and returns its elements. Throws if they have another type.
  template <Element T>
  std::vector<T> get() const {
    detail::Stored<std::vector<T>> values;
    read(make_room<T>(values));
    return detail::from_stored<std::vector<T>>(std::move(values));
  }

  /// The same without waiting, unless very many jobs are unanswered. Its errors come from the
  /// future.
  template <Element T>
  Future<std::vector<T>> get_async() const {
    return Future<std::vector<T>>(
        [this](auto& values) { return start_reading(make_room<T>(values)); });
  }

  /// Fills `out`, which must have this tensor's type and number of elements.
  template <Element T, std::size_t kExtent>
  void get_into(std::span<T, kExtent> out) const {
    detail::require_type(type(), dtype_of<T>, out.size());
    read(std::as_writable_bytes(out));
  }

  /// The value of a tensor that has one element.
  template <Element T>
  T item() const {
    T value{};
    get_into(std::span{&value, 1});
    return value;
  }

  /// The elements, whatever their type.
  Array array() const;

 private:
  friend struct detail::Access;

  template <Element T>
  std::span<std::byte> make_room(detail::Stored<std::vector<T>>& values) const {
    detail::require_type(type(), dtype_of<T>);
    values.resize(static_cast<std::size_t>(type().elements()));
    return std::as_writable_bytes(std::span{values});
  }

  void read(std::span<std::byte> out) const;
  std::unique_ptr<detail::Pending> start_reading(std::span<std::byte> out) const;

  std::shared_ptr<detail::Handle> handle_;
};

}  // namespace telemat
