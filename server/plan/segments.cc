#include <algorithm>

#include "core/shape.h"
#include "server/plan/lowering.h"
#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/partials.h"
#include "server/plan/reshaping.h"
#include "server/plan/tiling.h"

namespace telemat {
namespace {

/// A launch's scratch grows with its rows, and each further launch costs a table of sums.
std::int64_t most_rows(std::int64_t segments) {
  return std::clamp(4 * segments, std::int64_t{1} << 22, std::int64_t{1} << 29);
}

/// The runs of rows that are each summed by one launch, where they lie.
std::vector<Part> runs_of(PlanBuilder& plan, const Spread& rows, std::int64_t segments) {
  const PlanSetting& setting = plan.setting();
  Split split = rows.split;
  if (split.is_cut() ? split.axis != 0 : setting.crowded) {
    const Shape& shape = rows.type.shape;
    split = split.is_cut() && shape[0] > 1 ? Split::even(shape, 0, split.devices())
                                           : Split::none(shape, setting.home);
  }
  std::vector<Part> runs;
  for (const Part& part : split.parts) {
    for (const Tile& range : plan.panels(part.range, 1, most_rows(segments))) {
      runs.push_back({part.device, range});
    }
  }
  return runs;
}

/// The axes of a run's work.
enum SegmentAxis : std::uint8_t { kSegmentAxis, kColumnAxis, kRowAxis };

/// `out` is dense.
Launch segment_launch(const View& data, const View& keys, const View& out) {
  const Shape& table = out.type.shape;
  return {SegmentKernel{table[0]},
          data.type.shape,
          {{data.type.dtype, data.offset, data.strides},
           {keys.type.dtype, keys.offset, {keys.strides[0], 0}}},
          {out.type.dtype, out.offset, {0, 1}, 1, Role::kElements, (table[0] - 1) * table[1]}};
}

/// Fills `out`, which is dense, with the sums of the segments from `first` on.
void sum_tile(PlanBuilder& plan, const View& data, View keys, std::int64_t first, const View& out) {
  if (first > 0) {
    LocalFormula shifted = LocalFormula::of(keys);
    shifted.group.scalars.push_back(first);
    shifted.then(Group::Kind::kCast, DType::kInt64, {0});
    shifted.then(Group::Kind::kScalar, DType::kInt64, {0});
    shifted.then(Group::Kind::kApply, DType::kInt64, {1, 2}, ElementwiseOp::kSubtract);
    keys = plan.allocate(plan.device_of(out), {DType::kInt64, keys.type.shape});
    lower_map(plan, shifted, keys);
  }
  plan.launch_slices(segment_launch(data, keys, out), {data.buffer, keys.buffer}, out.buffer);
}

/// A cut of the rows costs a table of sums, one of the columns a sort, and one of the segments a
/// pass over the rows.
std::optional<SegmentAxis> segment_axis_to_halve(const Shape& lengths, bool small_table) {
  constexpr std::int64_t kFarMore = 8;
  constexpr std::int64_t kAmpleColumns = 32;
  const std::int64_t segments = lengths[kSegmentAxis];
  const std::int64_t rows = lengths[kRowAxis];
  if (segments >= kFarMore * rows) return kSegmentAxis;
  if (small_table && rows >= kFarMore * segments) return kRowAxis;
  if (lengths[kColumnAxis] >= kAmpleColumns) return kColumnAxis;
  if (small_table && rows > segments) return kRowAxis;
  return segments > 1 ? std::optional(kSegmentAxis) : std::nullopt;
}

/// The lengths of the tiles of one run. Labels that are shifted become int64.
Shape segment_tile(PlanBuilder& plan, const View& data, View keys, bool shifted, const View& out) {
  // With many rows and a large table, the work would grow as the square of the cuts.
  constexpr double kMostGrowth = 3;
  if (shifted) keys.type.dtype = DType::kInt64;
  const Shape all{out.type.shape[0], out.type.shape[1], data.type.shape[0]};
  const Launch uncut = segment_launch(data, keys, out);
  const std::optional<double> most = plan.tile_seconds(uncut, out.buffer);
  if (!most) return all;
  const Rates& rates = plan.rates_of(out.buffer);
  const std::size_t spare_bytes = plan.setting().device_bytes / 16;
  Tiling tiling{whole(all), all};
  Shape best = all;
  for (Shape& lengths = tiling.lengths;;) {
    const View table = slice(out, whole({lengths[kSegmentAxis], lengths[kColumnAxis]}));
    const View rows = slice(data, whole({lengths[kRowAxis], lengths[kColumnAxis]}));
    const double seconds = work_seconds(segment_launch(rows, keys, table), rates);
    if (seconds * static_cast<double>(tiling.count()) > kMostGrowth * work_seconds(uncut, rates))
      break;
    // Some of the columns are summed in a table of their own, and then copied.
    if (is_dense(table) || table.type.size_bytes() <= spare_bytes) {
      if (seconds <= std::max(*most, work_seconds(uncut, rates) / 2)) best = lengths;
      if (seconds <= *most) break;
    }
    const std::optional<SegmentAxis> axis =
        segment_axis_to_halve(lengths, table.type.size_bytes() <= spare_bytes / kSumFanIn);
    if (!axis) break;
    lengths[*axis] = halved(lengths[*axis]);
    if (*axis == kSegmentAxis) keys.type.dtype = DType::kInt64;
  }
  return best;
}

/// Fills `out`, which is dense, with a box of the sums of one run.
void sum_run(PlanBuilder& plan, const Spread& rows, const Spread& labels, const Part& run,
             const Box& box, const View& out) {
  const View data = fetch(plan, rows, {run.range, box[1]}, run.device, Strides::kRepeatable);
  const View keys = fetch(plan, labels, {run.range}, run.device, Strides::kAny);
  const Shape lengths = segment_tile(plan, data, keys, box[0].first > 0, out);
  const Tiling tables{whole(out.type.shape), {lengths[kSegmentAxis], lengths[kColumnAxis]}};
  const Tiling terms{{{0, run.range.length}}, {lengths[kRowAxis]}};
  for (std::int64_t i = 0; i < tables.count() && plan.status().ok(); ++i) {
    const Box table = tables.at(i);
    sum_terms(plan, terms.count(), slice(out, table), [&](std::int64_t index, const View& into) {
      const Tile range = terms.at(index)[0];
      sum_tile(plan, slice(data, {range, table[1]}), slice(keys, 0, range),
               box[0].first + table[0].first, into);
    });
  }
}

}  // namespace

Spread plan_segment_sum(PlanBuilder& plan, const Spread& rows, const Spread& labels,
                        const TensorType& type) {
  const std::int64_t segments = type.shape[0];
  const TensorType table{type.dtype, {segments, type.elements() / segments}};
  const Spread matrix = reshaped(plan, rows, {rows.type.shape[0], table.shape[1]});
  const std::vector<Part> runs = runs_of(plan, matrix, segments);
  if (runs.size() == 1) {
    const View out = plan.allocate(runs[0].device, table);
    sum_run(plan, matrix, labels, runs[0], whole(table.shape), out);
    return reshaped(plan, Spread::of_rows(plan, table, {out}), type.shape);
  }
  Partials partials{table, Split{0, runs}.devices(), sum_dtype(type.dtype)};
  partials.compute = [&](std::size_t run, const Box& box, const View& out) {
    const Work::Rest rest = [&, run, box, out] {
      sum_run(plan, matrix, labels, runs[run], box, out);
    };
    return Work{1, [rest](std::size_t) { return rest; }};
  };
  partials.merge = [&](const View& sums, const View& out) { add_rows(plan, sums, out); };
  return reshaped(plan, merge_partials(plan, partials), type.shape);
}

}  // namespace telemat
