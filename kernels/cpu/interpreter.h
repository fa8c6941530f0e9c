// Evaluates a group one block of elements at a time, so that its nodes stay in the cache.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "core/launch.h"

namespace telemat::cpu {

inline constexpr std::int64_t kBlock = 1024;

/// Axes [first, last) of a launch.
struct AxisRange {
  std::size_t first = 0;
  std::size_t last = 0;

  std::span<const std::int64_t> of(const Shape& shape) const {
    return std::span{shape}.subspan(first, last - first);
  }

  std::int64_t count(const Shape& shape) const {
    const auto lengths = of(shape);
    return std::accumulate(lengths.begin(), lengths.end(), std::int64_t{1}, std::multiplies<>{});
  }
};

/// Some of a block's elements that are evenly spaced in a tensor.
struct Run {
  std::int64_t place;  ///< In the block.
  std::int64_t offset, stride, count;
};

/// Visits the runs that make up `count` positions from `first`, counted row-major over `shape`.
template <class Visit>
void for_each_run(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides,
                  std::int64_t first, std::int64_t count, Visit visit) {
  const std::int64_t row = shape.empty() ? 1 : shape.back();
  const std::int64_t stride = shape.empty() ? 1 : strides.back();
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t length = std::min(count - done, row - (first + done) % row);
    visit(Run{done, offset_of(first + done, shape, strides), stride, length});
    done += length;
  }
}

class Interpreter {
 public:
  static std::size_t scratch_bytes(const Group& group);

  /// Blocks will run along the axes `walked`.
  Interpreter(const Launch& launch, const Group& group, const LaunchBuffers& buffers,
              AxisRange walked);

  /// Fixes the other axes at their `index`th position, counted row-major.
  void move_to(AxisRange fixed, std::int64_t index);

  /// The group's result at `count` <= kBlock positions from `first`. Valid until the next call.
  const std::byte* evaluate(std::int64_t first, std::int64_t count);

  /// The same, cast to `dtype`.
  const std::byte* evaluate_as(DType dtype, std::int64_t first, std::int64_t count);

 private:
  std::byte* block(std::size_t node) const;
  std::byte* spare_block() const { return block(group_.nodes.size()); }
  const std::int64_t* integers(std::size_t node) const;

  // These work on the current block.
  const std::byte* compute(const Group::Node& node, std::byte* to);
  const std::byte* load(std::size_t input, std::byte* to) const;
  const std::int64_t* locate(std::size_t input, std::byte* to) const;
  void draw(const Group::Node& node, std::byte* to) const;

  const Launch& launch_;
  const Group& group_;
  const LaunchBuffers& buffers_;
  AxisRange walked_;
  std::vector<std::int64_t> origins_;
  std::vector<const std::byte*> results_;
  std::int64_t first_ = 0, count_ = 0;
};

}  // namespace telemat::cpu
