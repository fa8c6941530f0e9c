#include "core/sequences.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/indexing.h"
#include "core/shape.h"

namespace telemat {
namespace {

using Operands = std::span<const ValueType>;
__extension__ using Wide = __int128;

template <class T>
std::array<T, 3> numbers_of(Operands operands) {
  std::array<T, 3> numbers{};
  std::ranges::transform(operands, numbers.begin(), [](const ValueType& operand) {
    return std::visit([](auto x) { return static_cast<T>(x); }, operand.scalar.value());
  });
  return numbers;
}

Status check_fits(const Scalar& scalar, DType dtype) {
  std::array<std::byte, sizeof(double)> element{};
  return write_element(scalar, dtype, element.data());
}

}  // namespace

StatusOr<Progression> progression_of(Operands operands) {
  if (!std::ranges::all_of(operands, [](const ValueType& x) { return x.scalar.has_value(); })) {
    return error(reason::kBadRequest, "start, stop and step must be bare numbers");
  }
  const auto too_long = [] { return error(reason::kBadShape, "it would have too many elements"); };
  const auto [start, stop, step] = numbers_of<double>(operands);
  if (step == 0 || !std::isfinite(start) || !std::isfinite(stop) || !std::isfinite(step)) {
    return error(reason::kBadValue, "start, stop and step must be finite, and the step not 0");
  }
  if (std::ranges::none_of(operands, [](const ValueType& x) { return is_float(x.tensor.dtype); })) {
    const auto [first, end, by] = numbers_of<std::int64_t>(operands);
    const Wide count = (Wide{end} - first + by + (by > 0 ? -1 : 1)) / by;
    if (count > kMaxTensorBytes) return too_long();
    return Progression{first, by, count < 0 ? 0 : static_cast<std::int64_t>(count)};
  }
  const bool any = step > 0 ? stop > start : stop < start;
  const double count = any ? std::max(std::ceil((stop - start) / step), 1.0) : 0;
  if (count > static_cast<double>(kMaxTensorBytes)) return too_long();
  // NumPy steps by the difference between its first two elements.
  return Progression{start, count > 1 ? (start + step) - start : 0.0,
                     static_cast<std::int64_t>(count)};
}

StatusOr<TensorType> result_of(const Full& full, Operands operands) {
  RETURN_IF_ERROR(check_type(full.type));
  if (const auto& scalar = operands[0].scalar)
    RETURN_IF_ERROR(check_fits(*scalar, full.type.dtype));
  const ValueType cast{{full.type.dtype, operands[0].tensor.shape}};
  return result_of(Broadcast{full.type.shape}, {&cast, 1});
}

StatusOr<TensorType> result_of(const Eye& eye, Operands /*operands*/) {
  RETURN_IF_ERROR(check_type(eye.type));
  if (eye.type.shape.size() == 2) return eye.type;
  return error(reason::kBadShape, to_string(eye.type), " is not a matrix");
}

StatusOr<TensorType> result_of(const Arange& arange, Operands operands) {
  ASSIGN_OR_RETURN(const Progression progression, progression_of(operands));
  const TensorType result{arange.dtype.value_or(default_dtype(progression.start)),
                          {progression.count}};
  RETURN_IF_ERROR(check_type(result));
  if (progression.count == 0) return result;
  RETURN_IF_ERROR(check_fits(progression.start, result.dtype));
  if (const auto* first = std::get_if<std::int64_t>(&progression.start)) {
    const Wide last =
        *first + Wide{std::get<std::int64_t>(progression.step)} * (progression.count - 1);
    RETURN_IF_ERROR(check_fits(static_cast<std::int64_t>(last), result.dtype));
  }
  return result;
}

StatusOr<TensorType> result_of(const Random& random, Operands /*operands*/) {
  RETURN_IF_ERROR(check_type(random.type));
  if (is_float(random.type.dtype)) return random.type;
  return error(reason::kBadDType, "random numbers are floats, and ", to_string(random.type),
               " was asked for");
}

}  // namespace telemat
