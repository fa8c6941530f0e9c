#include "server/plan/lowering.h"

#include <algorithm>

#include "core/shape.h"

namespace telemat {
namespace {

/// The strides that read the first `axes` axes of `view` as `rank` broadcast axes.
Shape broadcast_strides(const View& view, std::size_t axes, std::size_t rank) {
  Shape strides(rank, 0);
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (view.type.shape[axis] != 1) strides[rank - axes + axis] = view.strides[axis];
  }
  return strides;
}

void swap_last_axes(View& view) {
  std::swap(view.type.shape.end()[-1], view.type.shape.end()[-2]);
  std::swap(view.strides.end()[-1], view.strides.end()[-2]);
}

/// Copies `view` only if it has another dtype or its layout would keep it off the fast kernels.
View product_operand(PlanBuilder& plan, const View& view, DType dtype, bool dense_rows) {
  const auto shape = view.type.shape.end();
  const auto layout =
      blas_layout({view.strides.end()[-2], view.strides.end()[-1]}, shape[-2], shape[-1]);
  if (view.type.dtype == dtype && layout && !(dense_rows && layout->transposed)) return view;
  return dense_copy(plan, view, dtype);
}

/// `b` has its last two axes swapped, so that both operands end with k.
void launch_product(PlanBuilder& plan, const ProductKernel& kernel, const View& a, const View& b,
                    const View& out) {
  const std::size_t batch = out.strides.size() - 2;
  const std::int64_t k = a.type.shape.back();
  Launch launch{kernel,
                out.type.shape,
                {{a.type.dtype, a.offset, broadcast_strides(a, batch, batch)},
                 {b.type.dtype, b.offset, broadcast_strides(b, batch, batch)}},
                {out.type.dtype, out.offset, out.strides}};
  const auto append = [](Shape& to, const Shape& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  append(launch.shape, {k});
  append(launch.output.strides, {0});
  append(launch.inputs[0].strides, {a.strides[batch], 0, a.strides.back()});
  append(launch.inputs[1].strides, {0, b.strides[batch], b.strides.back()});

  // A stack of matrices times one matrix is one tall product.
  Launch tall = launch;
  if (batch > 0 && !is_small_product(launch.shape[batch], launch.shape[batch + 1], k) &&
      coalesce(tall, 0, batch + 1) == 1 && tall.inputs[1].strides[0] == 0 &&
      blas_layout(Product(tall).a, tall.shape[0], k)) {
    launch = std::move(tall);
  } else {
    coalesce(launch, 0, batch);
  }
  plan.launch(launch, {a.buffer, b.buffer}, out.buffer);
}

}  // namespace

void lower_map(PlanBuilder& plan, std::optional<ElementwiseOp> op,
               std::span<const LocalOperand> operands, const View& out) {
  const DType dtype = out.type.dtype;
  const AxisList order = memory_order(out);
  Group group;
  std::vector<Layout> layouts;
  std::vector<BufferId> buffers;
  std::vector<std::size_t> arguments;
  for (const LocalOperand& operand : operands) {
    if (const auto* view = std::get_if<View>(&operand)) {
      group.nodes.push_back({Group::Kind::kLoad, view->type.dtype, {buffers.size()}});
      if (view->type.dtype != dtype) {
        group.nodes.push_back({Group::Kind::kCast, dtype, {group.nodes.size() - 1}});
      }
      buffers.push_back(view->buffer);
      const Shape strides = broadcast_strides(*view, view->strides.size(), order.size());
      layouts.push_back({view->type.dtype, view->offset, permuted(strides, order)});
    } else {
      group.nodes.push_back({Group::Kind::kScalar, dtype, {group.scalars.size()}});
      auto* bits = reinterpret_cast<std::byte*>(&group.scalars.emplace_back());
      // Inference has checked that it fits.
      write_element(std::get<Scalar>(operand), dtype, bits).IgnoreError();
    }
    arguments.push_back(group.nodes.size() - 1);
  }
  if (op) group.nodes.push_back({Group::Kind::kApply, dtype, arguments, *op});
  Launch launch{MapKernel{std::move(group)},
                permuted(out.type.shape, order),
                std::move(layouts),
                {dtype, out.offset, permuted(out.strides, order)}};
  coalesce(launch, 0, launch.shape.size());
  plan.launch(launch, buffers, out.buffer);
}

void lower_copy(PlanBuilder& plan, const View& from, const View& out) {
  const LocalOperand operand = from;
  lower_map(plan, std::nullopt, {&operand, 1}, out);
}

View dense_copy(PlanBuilder& plan, const View& view, DType dtype) {
  View out = plan.allocate(plan.device_of(view), {dtype, view.type.shape});
  lower_copy(plan, view, out);
  return out;
}

void lower_reduction(PlanBuilder& plan, const Reduction& reduction, const View& input,
                     const std::vector<bool>& reduced, const View& out,
                     std::optional<ReducePart> part) {
  const std::int64_t words = part ? state_words(reduction.op) : 1;
  Launch launch{MapKernel{},
                {},
                {{input.type.dtype, input.offset}},
                {out.type.dtype, out.offset / words, {}, words}};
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
      ReduceKernel{load, reduction.op, reduction.options.ddof, coalesce(launch, 0, kept), part};
  plan.launch(launch, {input.buffer}, out.buffer);
}

void lower_combine(PlanBuilder& plan, const CombineKernel& kernel, const View& states,
                   const View& out) {
  const std::int64_t words = state_words(kernel.op);
  const Launch launch{
      kernel,
      {out.type.elements(), states.type.shape[0]},
      {{states.type.dtype, states.offset / words, {1, states.strides[0] / words}, words}},
      {out.type.dtype, out.offset, {1, 0}}};
  plan.launch(launch, {states.buffer}, out.buffer);
}

void lower_product(PlanBuilder& plan, const ProductKernel& kernel, View a, View b,
                   const View& out) {
  const DType dtype = promote(a.type.dtype, b.type.dtype);
  // The tensor cores take int8 only when both operands run along k.
  const bool along_k = dtype == DType::kInt8 && out.type.dtype == DType::kInt32 &&
                       out.type.shape.end()[-2] > 64 && out.type.shape.back() > 64;
  swap_last_axes(b);
  a = product_operand(plan, a, dtype, along_k);
  b = product_operand(plan, b, dtype, along_k);
  if (!along_k || !kernel.accumulate) return launch_product(plan, kernel, a, b, out);

  // They may saturate where the sum must wrap, so it is taken apart from them.
  const View term = plan.allocate(plan.device_of(out), out.type);
  launch_product(plan, {kernel.precision}, a, b, term);
  lower_map(plan, ElementwiseOp::kAdd, std::vector<LocalOperand>{out, term}, out);
}

}  // namespace telemat
