#include "server/plan/partials.h"

#include <algorithm>

#include "core/shape.h"
#include "server/plan/lowering.h"

namespace telemat {
namespace {

/// What all the parts together give for one element of the result.
std::size_t gathered_bytes(const Partials& partials) {
  return partials.devices.size() * partials.words * size_of(partials.dtype);
}

/// Has each part compute `box`, and brings what they give to the rows of one buffer on `owner`.
View gather(PlanBuilder& plan, const Partials& partials, const Box& box, std::size_t owner) {
  TensorType type{partials.dtype, shape_of(box)};
  type.shape.back() *= partials.words;
  // Rows are as aligned as buffers, so a part runs the same kernel whichever device is the owner.
  // Only a topk has states that this would split, and alignment is nothing to its kernels.
  auto pitch = static_cast<std::int64_t>(allocated_size(type.size_bytes()) / size_of(type.dtype));
  if (pitch % partials.words != 0) pitch = type.elements();
  const View rows = plan.allocate(owner, {type.dtype, {std::ssize(partials.devices), pitch}});

  std::vector<Work> shares;
  std::vector<std::pair<View, View>> copies;
  for (std::size_t part = 0; part < partials.devices.size(); ++part) {
    View out{rows.buffer, type, dense_strides(type.shape), static_cast<std::int64_t>(part) * pitch};
    if (partials.devices[part] != owner) {
      out = copies.emplace_back(plan.allocate(partials.devices[part], type), out).first;
    }
    shares.push_back(partials.compute(part, box, out));
  }
  interleave(plan, shares);
  for (const auto& [from, to] : copies) plan.copy(from, to);
  return slice(rows, 1, {0, type.elements()});
}

void sum_range(PlanBuilder& plan, Tile range, const View& out,
               const std::function<void(std::int64_t, const View&)>& term) {
  if (!plan.status().ok()) return;
  if (range.length == 1) return term(range.first, out);
  const TensorType type{sum_dtype(out.type.dtype), out.type.shape};
  const auto pitch =
      static_cast<std::int64_t>(allocated_size(type.size_bytes()) / size_of(type.dtype));
  const std::vector<Tile> groups = tile(range.length, kSumFanIn, 1);
  const View rows = plan.allocate(plan.device_of(out), {type.dtype, {std::ssize(groups), pitch}});
  for (std::int64_t i = 0; i < std::ssize(groups); ++i) {
    sum_range(plan, {range.first + groups[i].first, groups[i].length},
              {rows.buffer, type, dense_strides(type.shape), i * pitch}, term);
  }
  add_rows(plan, slice(rows, 1, {0, type.elements()}), out);
}

}  // namespace

DType sum_dtype(DType result) {
  return is_float(result) && size_of(result) == 2 ? DType::kFloat32 : result;
}

void add_rows(PlanBuilder& plan, const View& rows, const View& out) {
  plan.launch(reduction_launch({ReduceOp::kSum}, LocalFormula::of(rows), {true, false}, out),
              {rows.buffer}, out.buffer);
}

void sum_terms(PlanBuilder& plan, std::int64_t count, const View& out,
               const std::function<void(std::int64_t, const View&)>& term) {
  if (is_dense(out)) return sum_range(plan, {0, count}, out, term);
  const View sums = plan.allocate(plan.device_of(out), out.type);
  sum_range(plan, {0, count}, sums, term);
  lower_copy(plan, sums, out);
}

bool is_one_panel(const PlanSetting& setting, const Partials& partials) {
  return partials.result.elements() * gathered_bytes(partials) <= setting.panel_bytes();
}

Spread merge_partials(PlanBuilder& plan, const Partials& partials) {
  const PlanSetting& setting = plan.setting();
  const Shape& shape = partials.result.shape;
  const bool large = partials.result.size_bytes() * partials.result_words > setting.panel_bytes();
  const Split owners = Split::even(shape, first_long_axis(shape),
                                   large ? partials.devices : std::vector{setting.home});
  Spread result = Spread::allocate(plan, partials.result, owners, all_axes(shape.size()),
                                   partials.result_words);
  std::vector<std::vector<Box>> panels;
  std::size_t rounds = 0;
  for (std::size_t owner = 0; owner < owners.parts.size(); ++owner) {
    panels.push_back(owners.panels(plan, shape, owner, gathered_bytes(partials)));
    rounds = std::max(rounds, panels.back().size());
  }

  // A panel is merged only after the next is computed, which gives its copies time to arrive.
  std::optional<std::pair<View, View>> unmerged;
  for (std::size_t round = 0; round < rounds && plan.status().ok(); ++round) {
    for (std::size_t owner = 0; owner < panels.size() && plan.status().ok(); ++owner) {
      if (round >= panels[owner].size()) continue;
      const Box& box = panels[owner][round];
      View rows = gather(plan, partials, box, owners.parts[owner].device);
      if (unmerged) partials.merge(unmerged->first, unmerged->second);
      unmerged.emplace(std::move(rows), slice(result.views[owner], within(box, result.box(owner))));
    }
  }
  if (unmerged) partials.merge(unmerged->first, unmerged->second);
  return result;
}

}  // namespace telemat
