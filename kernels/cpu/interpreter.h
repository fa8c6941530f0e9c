// Evaluates a group one block of elements at a time, so that its nodes stay in the cache.
#pragma once

#include <cstddef>
#include <cstdint>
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
};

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
  const std::byte* load(std::size_t input, std::int64_t first, std::int64_t count, std::byte* to);

  const Launch& launch_;
  const Group& group_;
  const LaunchBuffers& buffers_;
  AxisRange walked_;
  std::vector<std::int64_t> origins_;
  std::vector<const std::byte*> results_;
};

}  // namespace telemat::cpu
