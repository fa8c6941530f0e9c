// The oracle's operations that only move elements, or make new ones.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/philox.h"
#include "tests/support/plain_operations.h"

namespace telemat::testing::plain {
namespace {

/// `find(index, source)` turns a copy of each index of `shape` into one of `tensor`.
template <class Find>
Numbers picked(const Plain& tensor, const Shape& shape, Find find) {
  Shape source;
  return each_index(shape, [&](const Shape& index) {
    source = index;
    find(index, source);
    return at(tensor, source);
  });
}

bool in_range(const Plain& indices, std::int64_t length) {
  const auto end = static_cast<double>(length);
  return std::ranges::all_of(indices.numbers, [&](double x) { return -end <= x && x < end; });
}

std::int64_t from_the_front(double index, std::int64_t length) {
  return static_cast<std::int64_t>(index) + (index < 0 ? length : 0);
}

/// Floats saturate as integers. Integers wrap later, when they are rounded to the dtype.
Numbers saturated(Numbers numbers, DType from, DType to) {
  visit_dtype(to, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      if (!is_float(from)) return;
      using Limits = std::numeric_limits<T>;
      for (double& x : numbers) {
        x = std::clamp(x, static_cast<double>(Limits::min()), static_cast<double>(Limits::max()));
      }
    }
  });
  return numbers;
}

}  // namespace

Numbers computed(const Transpose& transpose, Operands in, const TensorType& type) {
  const Axes order = *permutation(transpose, in[0].type);
  return picked(in[0], type.shape, [&](const Shape& index, Shape& source) {
    for (std::size_t axis = 0; axis < index.size(); ++axis) source[order[axis]] = index[axis];
  });
}

Numbers computed(const Cast& /*cast*/, Operands in, const TensorType& type) {
  return saturated(in[0].numbers, in[0].type.dtype, type.dtype);
}

Numbers computed(const Reshape& /*reshape*/, Operands in, const TensorType& /*type*/) {
  return in[0].numbers;
}

Numbers computed(const Slice& slice, Operands in, const TensorType& type) {
  return picked(in[0], type.shape, [&](const Shape& index, Shape& source) {
    for (std::size_t axis = 0; axis < slice.ranges.size(); ++axis) {
      const Range& range = slice.ranges[axis];
      const std::int64_t length = in[0].type.shape[axis];
      const std::int64_t start = range.start.value_or(range.step < 0 ? -1 : 0);
      const std::int64_t first =
          std::clamp<std::int64_t>(start < 0 ? start + length : start, 0, length - 1);
      source[axis] = first + index[axis] * range.step;
    }
  });
}

Numbers computed(const Broadcast& /*broadcast*/, Operands in, const TensorType& type) {
  return each_index(type.shape, [&](const Shape& index) { return at(in[0], index); });
}

Numbers computed(const Concatenate& concatenate, Operands in, const TensorType& type) {
  const std::size_t axis = axis_of(concatenate.axis, in[0]);
  Shape source;
  return each_index(type.shape, [&](const Shape& index) {
    source = index;
    auto part = in.begin();
    for (; source[axis] >= part->type.shape[axis]; ++part) source[axis] -= part->type.shape[axis];
    return at(*part, source);
  });
}

Numbers computed(const Take& take, Operands in, const TensorType& type) {
  const auto axis = static_cast<std::ptrdiff_t>(axis_of(take.axis, in[0]));
  const std::int64_t length = in[0].type.shape[axis];
  if (!in_range(in[1], length)) return {kUnknown};
  const std::ptrdiff_t after = axis + std::ssize(in[1].type.shape);
  return picked(in[0], type.shape, [&](const Shape& index, Shape& source) {
    source.resize(after);
    const std::int64_t chosen = from_the_front(at(in[1], source), length);
    source.resize(axis);
    source.push_back(chosen);
    source.insert(source.end(), index.begin() + after, index.end());
  });
}

Numbers computed(const TakeAlongAxis& take, Operands in, const TensorType& type) {
  const std::size_t axis = axis_of(take.axis, in[0]);
  const std::int64_t length = in[0].type.shape[axis];
  if (!in_range(in[1], length)) return {kUnknown};
  return picked(in[0], type.shape, [&](const Shape& index, Shape& source) {
    source[axis] = from_the_front(at(in[1], index), length);
  });
}

Numbers computed(const Full& /*full*/, Operands in, const TensorType& type) {
  return saturated(computed(Broadcast{}, in, type), in[0].type.dtype, type.dtype);
}

Numbers computed(const Eye& eye, Operands /*in*/, const TensorType& type) {
  return each_index(
      type.shape, [&](const Shape& index) { return index[1] - index[0] == eye.diagonal ? 1 : 0; });
}

Numbers computed(const Arange& /*arange*/, Operands in, const TensorType& type) {
  Numbers numbers = each_index(type.shape, [&](const Shape& index) {
    return in[0].numbers[0] + static_cast<double>(index[0]) * in[2].numbers[0];
  });
  const bool real = std::ranges::any_of(in, [](const Plain& x) { return is_float(x.type.dtype); });
  return saturated(std::move(numbers), real ? DType::kFloat64 : DType::kInt64, type.dtype);
}

Numbers computed(const Random& random, Operands /*in*/, const TensorType& type) {
  const int digits = type.dtype == DType::kFloat64   ? std::numeric_limits<double>::digits
                     : type.dtype == DType::kFloat32 ? std::numeric_limits<float>::digits
                     : type.dtype == DType::kFloat16 ? 11
                                                     : 8;
  return each_index(type.shape, [&](const Shape& index) {
    const std::int64_t position = position_of(index, type.shape);
    if (random.distribution == Distribution::kUniform) {
      return philox::uniform(position, random.seed, digits);
    }
    const auto [radial, turns] = philox::polar(position, random.seed);
    return std::sqrt(-2 * std::log(radial)) * std::cos(2 * std::numbers::pi * turns);
  });
}

}  // namespace telemat::testing::plain
