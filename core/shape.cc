#include "core/shape.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace telemat {

Status check_type(const TensorType& type) {
  if (name_of(type.dtype).empty()) {
    return error(reason::kUnknownEnum, "there is no dtype ", static_cast<int>(type.dtype));
  }
  if (type.shape.size() > kMaxAxes) {
    return error(reason::kBadShape, "a tensor may have ", kMaxAxes, " axes, and this one has ",
                 type.shape.size());
  }
  auto bytes = static_cast<std::int64_t>(size_of(type.dtype));
  for (const std::int64_t length : type.shape) {
    if (length < 0) return error(reason::kBadShape, to_string(type), " has a negative length");
    // An empty axis does not excuse the others, whose product still makes the strides.
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(length, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      return error(reason::kBadShape, to_string(type), " is too large: the lengths of a tensor ",
                   "may multiply to ", format_bytes(kMaxTensorBytes), " at most");
    }
  }
  return OkStatus();
}

std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>{});
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies<>{});
  return strides;
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape result = a;
  for (std::size_t i = 0; i < b.size(); ++i) {
    std::int64_t& length = result[a.size() - b.size() + i];
    if (length == 1) {
      length = b[i];
    } else if (b[i] != 1 && b[i] != length) {
      return std::nullopt;
    }
  }
  return result;
}

StatusOr<Axes> resolve_axes(const Axes& axes, const TensorType& type) {
  const auto rank = static_cast<int>(type.shape.size());
  Axes resolved;
  for (const int axis : axes) {
    if (axis < -rank || axis >= rank) {
      return error(reason::kBadAxis, "axis ", axis, " is out of range for ", to_string(type));
    }
    const int index = axis < 0 ? axis + rank : axis;
    if (std::ranges::count(resolved, index) != 0) {
      return error(reason::kBadAxis, "axis ", index, " of ", to_string(type), " is given twice");
    }
    resolved.push_back(index);
  }
  return resolved;
}

StatusOr<std::size_t> resolve_axis(int axis, const TensorType& type) {
  ASSIGN_OR_RETURN(const Axes axes, resolve_axes({axis}, type));
  return static_cast<std::size_t>(axes[0]);
}

}  // namespace telemat
