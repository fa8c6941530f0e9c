#include <algorithm>

#include "core/shape.h"
#include "server/plan/lowering.h"
#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/partials.h"
#include "server/plan/reshaping.h"

namespace telemat {
namespace {

/// A launch's scratch grows with its rows, and each further launch costs a table of sums.
std::int64_t most_rows(std::int64_t segments) {
  return std::clamp(4 * segments, std::int64_t{1} << 22, std::int64_t{1} << 29);
}

/// The runs of rows that are each summed by one launch, where they lie.
std::vector<Part> runs_of(const PlanSetting& setting, const Spread& rows, std::int64_t segments) {
  Split split = rows.split;
  if (split.is_cut() ? split.axis != 0 : setting.crowded) {
    const Shape& shape = rows.type.shape;
    split = split.is_cut() && shape[0] > 1 ? Split::even(shape, 0, split.devices())
                                           : Split::none(shape, setting.home);
  }
  std::vector<Part> runs;
  for (const Part& part : split.parts) {
    for (const Tile& range : panels(part.range, 1, most_rows(segments))) {
      runs.push_back({part.device, range});
    }
  }
  return runs;
}

/// Fills `out`, which is dense, with a box of the sums of one run.
void sum_run(PlanBuilder& plan, const Spread& rows, const Spread& labels, const Part& run,
             const Box& box, const View& out) {
  const View data = fetch(plan, rows, {run.range, box[1]}, run.device, Strides::kRepeatable);
  View keys = fetch(plan, labels, {run.range}, run.device, Strides::kAny);
  if (box[0].first > 0) {
    LocalFormula shifted = LocalFormula::of(keys);
    shifted.group.scalars.push_back(box[0].first);
    shifted.then(Group::Kind::kCast, DType::kInt64, {0});
    shifted.then(Group::Kind::kScalar, DType::kInt64, {0});
    shifted.then(Group::Kind::kApply, DType::kInt64, {1, 2}, ElementwiseOp::kSubtract);
    keys = plan.allocate(run.device, {DType::kInt64, keys.type.shape});
    lower_map(plan, shifted, keys);
  }
  const Launch launch{SegmentKernel{box[0].length},
                      data.type.shape,
                      {{data.type.dtype, data.offset, data.strides},
                       {keys.type.dtype, keys.offset, {keys.strides[0], 0}}},
                      {out.type.dtype,
                       out.offset,
                       {0, 1},
                       1,
                       Role::kElements,
                       (box[0].length - 1) * box[1].length}};
  plan.launch(launch, {data.buffer, keys.buffer}, out.buffer);
}

}  // namespace

Spread plan_segment_sum(PlanBuilder& plan, const Spread& rows, const Spread& labels,
                        const TensorType& type) {
  const std::int64_t segments = type.shape[0];
  const TensorType table{type.dtype, {segments, type.elements() / segments}};
  const Spread matrix = reshaped(plan, rows, {rows.type.shape[0], table.shape[1]});
  const std::vector<Part> runs = runs_of(plan.setting(), matrix, segments);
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
