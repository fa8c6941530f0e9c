#include "server/plan/lowering.h"

#include <algorithm>
#include <limits>

#include "core/inference.h"
#include "core/shape.h"
#include "server/plan/tiler.h"

namespace telemat {
namespace {

using Operands = std::span<const Operand>;

/// The strides that read the first `axes` axes of `view` as `rank` broadcast axes.
Shape broadcast_strides(const View& view, std::size_t axes, std::size_t rank) {
  Shape strides(rank, 0);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (view.type.shape[axis] != 1) strides[rank - axes + axis] = view.strides[axis];
  }
  return strides;
}

bool is_dense(const View& view) {
  const Shape dense = dense_strides(view.type.shape);
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (view.type.shape[axis] > 1 && view.strides[axis] != dense[axis]) return false;
  }
  return true;
}

void swap_last_axes(View& view) {
  std::swap(view.type.shape.end()[-1], view.type.shape.end()[-2]);
  std::swap(view.strides.end()[-1], view.strides.end()[-2]);
}

/// Casts the operands to the result's dtype and applies `op`; with none, copies the one operand.
View map(PlanBuilder& plan, std::optional<ElementwiseOp> op, Operands operands,
         const TensorType& type) {
  View out = plan.allocate(type);
  if (type.elements() == 0) return out;
  Group group;
  std::vector<Layout> layouts;
  std::vector<BufferId> buffers;
  std::vector<std::size_t> arguments;
  for (const Operand& operand : operands) {
    if (const auto* view = std::get_if<View>(&operand)) {
      group.nodes.push_back({Group::Kind::kLoad, view->type.dtype, {buffers.size()}});
      if (view->type.dtype != type.dtype) {
        group.nodes.push_back({Group::Kind::kCast, type.dtype, {group.nodes.size() - 1}});
      }
      buffers.push_back(view->buffer);
      layouts.push_back(
          {view->type.dtype, 0, broadcast_strides(*view, view->strides.size(), type.shape.size())});
    } else {
      group.nodes.push_back({Group::Kind::kScalar, type.dtype, {group.scalars.size()}});
      auto* bits = reinterpret_cast<std::byte*>(&group.scalars.emplace_back());
      // Inference has checked that it fits.
      write_element(std::get<Scalar>(operand), type.dtype, bits).IgnoreError();
    }
    arguments.push_back(group.nodes.size() - 1);
  }
  if (op) group.nodes.push_back({Group::Kind::kApply, type.dtype, arguments, *op});
  Launch launch{
      MapKernel{std::move(group)}, type.shape, std::move(layouts), {type.dtype, 0, out.strides}};
  coalesce(launch, 0, launch.shape.size());
  plan.launch(launch, buffers, out.buffer);
  return out;
}

View fill(PlanBuilder& plan, const Scalar& value, const TensorType& type) {
  const Operand operand = value;
  return map(plan, std::nullopt, {&operand, 1}, type);
}

View as_view(PlanBuilder& plan, const Operand& operand) {
  if (const auto* view = std::get_if<View>(&operand)) return *view;
  return materialize(plan, operand, default_dtype(std::get<Scalar>(operand)));
}

View lowered(PlanBuilder& plan, ElementwiseOp op, Operands operands, const TensorType& type) {
  return map(plan, op, operands, type);
}

View lowered(PlanBuilder& plan, const Transpose& transpose, Operands operands,
             const TensorType& type) {
  const View input = as_view(plan, operands[0]);
  View out{input.buffer, type, {}};
  const Axes order = *permutation(transpose, input.type);
  for (const int axis : order) out.strides.push_back(input.strides[axis]);
  return out;
}

Scalar empty_value(ReduceOp op) {
  if (op == ReduceOp::kMean || op == ReduceOp::kVar || op == ReduceOp::kStd) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  return op == ReduceOp::kProd || op == ReduceOp::kAll;
}

View lowered(PlanBuilder& plan, const Reduction& reduction, Operands operands,
             const TensorType& type) {
  const View input = as_view(plan, operands[0]);
  if (input.type.elements() == 0) return fill(plan, empty_value(reduction.op), type);
  const std::vector<bool> reduced = *reduced_axes(reduction.options, input.type);
  Launch launch{MapKernel{}, {}, {{input.type.dtype}}, {type.dtype}};
  const auto take_axes = [&](bool wanted) {
    for (std::size_t axis = 0; axis < reduced.size(); ++axis) {
      if (reduced[axis] != wanted) continue;
      launch.shape.push_back(input.type.shape[axis]);
      launch.inputs[0].strides.push_back(input.strides[axis]);
    }
  };
  take_axes(false);
  launch.output.strides = dense_strides(launch.shape);
  const std::size_t kept = launch.shape.size();
  take_axes(true);
  launch.output.strides.resize(launch.shape.size(), 0);
  coalesce(launch, kept, launch.shape.size());
  const Group load{{{Group::Kind::kLoad, input.type.dtype, {0}}}, {}};
  launch.kernel =
      ReduceKernel{load, reduction.op, reduction.options.ddof, coalesce(launch, 0, kept)};
  View out = plan.allocate(type);
  plan.launch(launch, {input.buffer}, out.buffer);
  return out;
}

/// A vector becomes a one-row or a one-column matrix.
View as_matrix(View view, bool transposed, bool left) {
  if (view.strides.size() == 1) {
    view.type.shape.insert(view.type.shape.begin() + (left ? 0 : 1), 1);
    view.strides.insert(view.strides.begin() + (left ? 0 : 1), 1);
  } else if (transposed) {
    swap_last_axes(view);
  }
  return view;
}

/// Copies `view` only if it has another dtype or its layout would keep it off the fast kernels.
View product_operand(PlanBuilder& plan, const View& view, DType dtype, bool dense_rows) {
  const auto shape = view.type.shape.end();
  const auto layout =
      blas_layout({view.strides.end()[-2], view.strides.end()[-1]}, shape[-2], shape[-1]);
  if (view.type.dtype == dtype && layout && !(dense_rows && layout->transposed)) return view;
  return map(plan, std::nullopt, std::vector<Operand>{view}, {dtype, view.type.shape});
}

View lowered(PlanBuilder& plan, const MatMulOptions& options, Operands operands,
             const TensorType& type) {
  View a = as_matrix(std::get<View>(operands[0]), options.transpose_a, true);
  View b = as_matrix(std::get<View>(operands[1]), options.transpose_b, false);
  const std::int64_t m = a.type.shape.end()[-2];
  const std::int64_t n = b.type.shape.back();
  const std::int64_t k = a.type.shape.back();
  if (k == 0 || type.elements() == 0) return fill(plan, false, type);

  const DType dtype = promote(a.type.dtype, b.type.dtype);
  // The tensor cores take int8 only when both operands run along k.
  const bool along_k = dtype == DType::kInt8 && type.dtype == DType::kInt32 && m > 64 && n > 64;
  a = product_operand(plan, a, dtype, along_k);
  swap_last_axes(b);
  b = product_operand(plan, b, dtype, along_k);

  const std::size_t batch = std::max(a.strides.size(), b.strides.size()) - 2;
  Launch launch{ProductKernel{options.precision},
                Shape(type.shape.begin(), type.shape.begin() + static_cast<std::ptrdiff_t>(batch)),
                {{dtype, 0, broadcast_strides(a, a.strides.size() - 2, batch)},
                 {dtype, 0, broadcast_strides(b, b.strides.size() - 2, batch)}},
                {type.dtype}};
  const auto append = [](Shape& to, const Shape& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  append(launch.shape, {m, n});
  launch.output.strides = dense_strides(launch.shape);
  append(launch.shape, {k});
  append(launch.output.strides, {0});
  append(launch.inputs[0].strides, {a.strides.end()[-2], 0, a.strides.back()});
  append(launch.inputs[1].strides, {0, b.strides.end()[-2], b.strides.back()});

  // A stack of matrices times one matrix is one tall product.
  Launch tall = launch;
  if (batch > 0 && !is_small_product(m, n, k) && coalesce(tall, 0, batch + 1) == 1 &&
      tall.inputs[1].strides[0] == 0 && blas_layout(Product(tall).a, tall.shape[0], k)) {
    launch = std::move(tall);
  } else {
    coalesce(launch, 0, batch);
  }
  View out = plan.allocate(type);
  plan.launch(launch, {a.buffer, b.buffer}, out.buffer);
  return out;
}

}  // namespace

View lower(PlanBuilder& plan, const Operation& operation, Operands operands,
           const TensorType& type) {
  return std::visit([&](const auto& op) { return lowered(plan, op, operands, type); }, operation);
}

View materialize(PlanBuilder& plan, const Operand& operand, DType dtype) {
  const auto* view = std::get_if<View>(&operand);
  if (view != nullptr && view->type.dtype == dtype && is_dense(*view)) return *view;
  return map(plan, std::nullopt, {&operand, 1},
             {dtype, view != nullptr ? view->type.shape : Shape{}});
}

}  // namespace telemat
