#include "tests/support/footprint.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "core/shape.h"

namespace telemat::testing {
namespace {

Footprint runs_of(const Layout& layout, const Shape& shape) {
  std::int64_t lowest = layout.offset;
  std::multimap<std::int64_t, std::int64_t> by_stride;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t stride = layout.strides[axis];
    if (stride < 0) lowest += stride * (shape[axis] - 1);
    if (stride != 0) by_stride.emplace(std::abs(stride), shape[axis]);
  }
  std::int64_t run = 1;
  Shape lengths;
  Shape strides;
  for (const auto& [stride, length] : by_stride) {
    if (stride == run) {
      run *= length;
    } else {
      lengths.insert(lengths.begin(), length);
      strides.insert(strides.begin(), stride);
    }
  }
  const auto size = static_cast<std::uint64_t>(layout.element_bytes());
  Footprint runs(element_count(lengths));
  for (std::int64_t i = 0; i < std::ssize(runs); ++i) {
    runs[i] = {(lowest + offset_of(i, lengths, strides)) * size, run * size};
  }
  std::ranges::sort(runs, {}, &ByteRange::offset);
  return runs;
}

/// With one more axis, along which an index or a label leads.
Footprint runs_of(Layout layout, Shape shape, std::int64_t count, std::int64_t stride) {
  if (count == 0) return {};
  shape.push_back(count);
  layout.strides.push_back(stride);
  return runs_of(layout, shape);
}

}  // namespace

Footprint input_footprint(const Launch& launch, std::size_t input) {
  const Layout& layout = launch.inputs[input];
  if (layout.role == Role::kElements) return runs_of(layout, launch.shape);
  Footprint runs;
  const Group& group = *group_of(launch.kernel);
  for (const Group::Node& node : group.nodes) {
    if (node.kind != Group::Kind::kLookup || node.operands[0] != input) continue;
    const auto* lookup = &group.scalars[node.operands[2]];
    const Footprint more = runs_of(layout, launch.shape, static_cast<std::int64_t>(lookup[2]),
                                   static_cast<std::int64_t>(lookup[3]));
    runs.insert(runs.end(), more.begin(), more.end());
  }
  std::ranges::sort(runs, {}, &ByteRange::offset);
  return runs;
}

Footprint output_footprint(const Launch& launch) {
  const auto* sum = std::get_if<SegmentKernel>(&launch.kernel);
  return sum == nullptr ? runs_of(launch.output, launch.shape)
                        : runs_of(launch.output, launch.shape, sum->segments, launch.shape[1]);
}

bool overlap(const Footprint& a, const Footprint& b) {
  for (auto x = a.begin(), y = b.begin(); x != a.end() && y != b.end();) {
    if (x->end() <= y->offset) {
      ++x;
    } else if (y->end() <= x->offset) {
      ++y;
    } else {
      return true;
    }
  }
  return false;
}

}  // namespace telemat::testing
