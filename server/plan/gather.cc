// The index space of a take is its result's axes, and then the axis that the indices count along.
// If that one is cut, each part looks up what it holds and gives zero bits for the rest, and the
// parts' bits are added.
#include "server/plan/lowering.h"
#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/partials.h"
#include "server/plan/reshaping.h"

namespace telemat {
namespace {

DType bits_dtype(DType dtype) {
  const std::size_t size = size_of(dtype);
  if (size <= 2) return size == 1 ? DType::kInt8 : DType::kInt16;
  return size == 4 ? DType::kInt32 : DType::kInt64;
}

class Gather {
 public:
  /// The uses are the table and the indices.
  Gather(PlanBuilder& plan, std::array<Use, 2> uses, std::size_t axis, const TensorType& type)
      : plan_(plan),
        uses_(std::move(uses)),
        axis_(axis),
        bits_{bits_dtype(type.dtype), type.shape},
        space_(type.shape) {
    Use& table = uses_[0];
    table.tensor = reinterpreted(std::move(table.tensor), bits_.dtype);
    table.axes[axis] = type.shape.size();
    space_.push_back(table.tensor.type.shape[axis]);
    split_ = divide(plan.setting(), space_, uses_, bits_);
  }

  Spread run() {
    if (split_.is_cut() && split_.axis == bits_.shape.size()) return sum_of_parts();
    Spread out = Spread::allocate(plan_, bits_, split_, all_axes(bits_.shape.size()));
    std::vector<Work> shares;
    shares.reserve(out.views.size());
    for (std::size_t part = 0; part < out.views.size(); ++part) {
      shares.push_back(work(split_.box(space_, part), out.views[part]));
    }
    interleave(plan_, shares);
    return out;
  }

 private:
  Spread sum_of_parts() {
    Partials partials{bits_, split_.devices(), bits_.dtype};
    partials.compute = [&](std::size_t part, Box box, const View& out) {
      box.push_back(split_.parts[part].range);
      return work(box, out);
    };
    partials.merge = [&](const View& rows, const View& out) { add_rows(plan_, rows, out); };
    return merge_partials(plan_, partials);
  }

  /// Gives the view, and its layout over the result's axes.
  std::pair<View, Layout> take(const Use& use, const Box& box, const View& out) const {
    const View view =
        fetch(plan_, use.tensor, use.project(box), plan_.device_of(out), Strides::kAny);
    Layout layout{view.type.dtype, view.offset, Shape(bits_.shape.size())};
    for (std::size_t axis = 0; axis < use.axes.size(); ++axis) {
      if (view.type.shape[axis] == 1 || use.axes[axis] == bits_.shape.size()) continue;
      layout.strides[use.axes[axis]] = view.strides[axis];
    }
    return {view, layout};
  }

  Work work(const Box& box, const View& out) const {
    return {
        1, [=, this](std::size_t) -> Work::Rest {
          auto [table, rows] = take(uses_[0], box, out);
          const auto [indices, picks] = take(uses_[1], box, out);
          const Lookup lookup{space_.back(), box.back().first, box.back().length,
                              table.strides[axis_]};
          rows.role = Role::kTable;
          rows.reach = (lookup.count - 1) * lookup.stride;
          LocalFormula formula{{}, out.type.shape, {rows, picks}, {table.buffer, indices.buffer}};
          for (const std::int64_t x : {lookup.length, lookup.first, lookup.count, lookup.stride}) {
            formula.group.scalars.push_back(x);
          }
          formula.then(Group::Kind::kLoad, picks.dtype, {1});
          if (picks.dtype != DType::kInt64) formula.then(Group::Kind::kCast, DType::kInt64, {0});
          formula.then(Group::Kind::kLookup, bits_.dtype, {0, formula.group.nodes.size() - 1, 0});
          return [=, this] { lower_map(plan_, formula, out); };
        }};
  }

  PlanBuilder& plan_;
  std::array<Use, 2> uses_;
  std::size_t axis_;  ///< The table's.
  TensorType bits_;
  Shape space_;
  Split split_;
};

}  // namespace

Spread plan_take(PlanBuilder& plan, const Spread& table, const Spread& indices, std::size_t axis,
                 const TensorType& type) {
  if (type.shape.empty()) {
    return rearranged(
        plan_take(plan, table, rearranged(indices, {kNewAxis}), axis, {type.dtype, {1}}), {});
  }
  std::array uses{Use{table, all_axes(table.type.shape.size())},
                  Use{indices, all_axes(indices.type.shape.size())}};
  for (std::size_t& own : uses[0].axes) own = own > axis ? own + uses[1].axes.size() - 1 : own;
  for (std::size_t& own : uses[1].axes) own += axis;
  return reinterpreted(Gather(plan, std::move(uses), axis, type).run(), type.dtype);
}

Spread plan_take_along_axis(PlanBuilder& plan, const Spread& table, const Spread& indices,
                            std::size_t axis, const TensorType& type) {
  const AxisList axes = all_axes(type.shape.size());
  return reinterpreted(Gather(plan, {Use{table, axes}, Use{indices, axes}}, axis, type).run(),
                       type.dtype);
}

}  // namespace telemat
