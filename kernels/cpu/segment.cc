#include "kernels/cpu/segment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "core/shape.h"
#include "kernels/cpu/elements.h"

namespace telemat::cpu {
namespace {

constexpr std::int64_t kRun = 1024;  // Labels, or elements of a row, that are read at once.
constexpr std::int64_t kTileSums = std::int64_t{1} << 16;
constexpr std::int64_t kMostPasses = 16;  // Over the labels, for one run of columns.

template <class T>
struct Sum;

template <>
struct Sum<std::int64_t> {
  std::uint64_t total = 0;

  void add(std::int64_t x) { total += static_cast<std::uint64_t>(x); }
  std::int64_t result() const { return static_cast<std::int64_t>(total); }
};

/// Neumaier's compensated sum.
template <>
struct Sum<double> {
  double total = 0, lost = 0;

  void add(double x) {
    const double next = total + x;
    lost += std::abs(total) >= std::abs(x) ? (total - next) + x : (x - next) + total;
    total = next;
  }
  double result() const { return std::isfinite(total) ? total + lost : total; }
};

/// A part of the output whose sums are in the scratch together.
struct Tile {
  std::int64_t first_segment, first_column, segments, columns;
};

Tile first_tile(const Launch& launch, const SegmentKernel& kernel) {
  const std::int64_t columns = std::min(launch.shape[1], kRun);
  const std::int64_t most = std::max(kTileSums / columns, ceil_div(kernel.segments, kMostPasses));
  return {0, 0, std::min(kernel.segments, most), columns};
}

template <class T>
void sum_tile(const Launch& launch, const LaunchBuffers& buffers, const Tile& tile) {
  const auto read = [&]<class To>(std::size_t input, std::int64_t offset, std::int64_t stride,
                                  std::int64_t count, std::array<To, kRun>& to) {
    const Layout& in = launch.inputs[input];
    convert(in.dtype, element_at(buffers.inputs[input], in.dtype, in.offset + offset), stride,
            dtype_of<To>, reinterpret_cast<std::byte*>(to.data()), count);
  };
  const Shape& strides = launch.inputs[0].strides;
  const std::int64_t label_stride = launch.inputs[1].strides[0];
  auto* const sums = reinterpret_cast<Sum<T>*>(buffers.scratch);
  std::uninitialized_value_construct_n(sums, tile.segments * tile.columns);
  std::array<std::int64_t, kRun> labels{};
  std::array<T, kRun> row{};
  for (std::int64_t first = 0; first < launch.shape[0]; first += kRun) {
    const std::int64_t count = std::min(kRun, launch.shape[0] - first);
    read(1, first * label_stride, label_stride, count, labels);
    for (std::int64_t i = 0; i < count; ++i) {
      if (labels[i] < tile.first_segment) continue;
      const std::int64_t segment = labels[i] - tile.first_segment;
      if (segment >= tile.segments) continue;
      read(0, (first + i) * strides[0] + tile.first_column * strides[1], strides[1], tile.columns,
           row);
      for (std::int64_t j = 0; j < tile.columns; ++j) sums[segment * tile.columns + j].add(row[j]);
    }
  }
  const Layout& out = launch.output;
  for (std::int64_t segment = 0; segment < tile.segments; ++segment) {
    for (std::int64_t j = 0; j < tile.columns; ++j)
      row[j] = sums[segment * tile.columns + j].result();
    const std::int64_t offset =
        (tile.first_segment + segment) * launch.shape[1] + tile.first_column;
    convert(dtype_of<T>, reinterpret_cast<const std::byte*>(row.data()), 1, out.dtype,
            element_at(buffers.output, out.dtype, out.offset + offset), tile.columns);
  }
}

}  // namespace

std::size_t segment_scratch_bytes(const Launch& launch, const SegmentKernel& kernel) {
  const Tile tile = first_tile(launch, kernel);
  return tile.segments * tile.columns * sizeof(Sum<double>);
}

void run_segment(const Launch& launch, const SegmentKernel& kernel, const LaunchBuffers& buffers) {
  const auto sum = is_float(launch.inputs[0].dtype) ? sum_tile<double> : sum_tile<std::int64_t>;
  const Tile whole = first_tile(launch, kernel);
  for (std::int64_t segment = 0; segment < kernel.segments; segment += whole.segments) {
    for (std::int64_t column = 0; column < launch.shape[1]; column += whole.columns) {
      sum(launch, buffers,
          {segment, column, std::min(whole.segments, kernel.segments - segment),
           std::min(whole.columns, launch.shape[1] - column)});
    }
  }
}

}  // namespace telemat::cpu
