#include "server/plan/lowering.h"

#include <algorithm>

#include "core/shape.h"
#include "server/plan/long_product.h"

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
                    const View& out, const std::optional<View>& bias = std::nullopt) {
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
  std::vector<BufferId> buffers{a.buffer, b.buffer};
  if (bias) {
    buffers.push_back(bias->buffer);
    launch.inputs.push_back({bias->type.dtype, bias->offset, Shape(launch.shape.size())});
    launch.inputs.back().strides.end()[-2] = 1;
  }

  // A stack of matrices times one matrix is one tall product.
  Launch tall = launch;
  if (batch > 0 && !is_small_product(launch.shape[batch], launch.shape[batch + 1], k) &&
      coalesce(tall, 0, batch + 1) == 1 && tall.inputs[1].strides[0] == 0 &&
      blas_layout(Product(tall).a, tall.shape[0], k)) {
    launch = std::move(tall);
  } else {
    coalesce(launch, 0, batch);
  }
  add_product(plan, launch, buffers, out.buffer);
}

/// The formula over its axes in `order`, with no kernel or output yet.
Launch launch_over(const LocalFormula& formula, const AxisList& order) {
  Launch launch{{}, permuted(formula.shape, order), formula.inputs, {}};
  for (Layout& input : launch.inputs) input.strides = permuted(input.strides, order);
  return launch;
}

/// The same with the axes that are kept first, and a dense output of `words` for each of theirs.
std::pair<Launch, std::size_t> fold_over(const LocalFormula& formula,
                                         const std::vector<bool>& reduced, bool in_any_order,
                                         const View& out, std::int64_t words) {
  AxisList order = all_axes(reduced.size());
  const Launch plain = launch_over(formula, order);
  const Layout* lead = in_any_order ? leading_input(plain) : nullptr;
  std::ranges::sort(order, {}, [&](std::size_t axis) {
    const bool moves = reduced[axis] && lead != nullptr;
    return std::tuple{reduced[axis], moves ? -lead->strides[axis] : 0, axis};
  });
  const auto kept = static_cast<std::size_t>(std::count(reduced.begin(), reduced.end(), false));
  Launch launch = launch_over(formula, order);
  const Shape outputs(launch.shape.begin(),
                      launch.shape.begin() + static_cast<std::ptrdiff_t>(kept));
  launch.output = {out.type.dtype, out.offset / words, dense_strides(outputs), words};
  launch.output.strides.resize(order.size(), 0);
  return {std::move(launch), kept};
}

}  // namespace

LocalFormula LocalFormula::of(const View& view) {
  LocalFormula formula{{{{Group::Kind::kLoad, view.type.dtype, {0}}}, {}}, view.type.shape};
  formula.add(view);
  return formula;
}

LocalFormula LocalFormula::of(const Formula& formula, const Box& box, std::span<const View> views) {
  LocalFormula local{formula.group(), shape_of(box)};
  for (const Leaf& leaf : formula.leaves) {
    const auto* positions = std::get_if<Positions>(&leaf);
    if (positions == nullptr) {
      local.add(views[local.buffers.size()]);
      continue;
    }
    Layout& layout = local.inputs.emplace_back(
        Layout{DType::kInt64, positions->offset, positions->strides, 1, Role::kPositions});
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      layout.offset += box[axis].first * layout.strides[axis];
    }
  }
  return local;
}

LocalFormula LocalFormula::part(const Box& box) const {
  LocalFormula result{group, shape_of(box), inputs, buffers};
  for (Layout& input : result.inputs) {
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      input.offset += box[axis].first * input.strides[axis];
    }
  }
  return result;
}

void LocalFormula::add(const View& view) {
  inputs.push_back(
      {view.type.dtype, view.offset, broadcast_strides(view, view.strides.size(), shape.size())});
  buffers.push_back(view.buffer);
}

void LocalFormula::then(Group::Kind kind, DType dtype, std::vector<std::size_t> operands,
                        ElementwiseOp op) {
  group.nodes.push_back({kind, dtype, std::move(operands), op});
}

void lower_map(PlanBuilder& plan, const LocalFormula& formula, const View& out) {
  const AxisList order = memory_order(out);
  Launch launch = launch_over(formula, order);
  launch.kernel = MapKernel{formula.group};
  launch.output = {out.type.dtype, out.offset, permuted(out.strides, order)};
  coalesce(launch, 0, launch.shape.size());
  plan.launch(launch, formula.buffers, out.buffer);
}

void lower_copy(PlanBuilder& plan, const View& from, const View& out) {
  LocalFormula formula = LocalFormula::of(from);
  if (from.type.dtype != out.type.dtype) formula.then(Group::Kind::kCast, out.type.dtype, {0});
  lower_map(plan, formula, out);
}

void lower_addition(PlanBuilder& plan, const View& term, const View& out) {
  LocalFormula sum = LocalFormula::of(out);
  sum.add(term);
  sum.then(Group::Kind::kLoad, term.type.dtype, {1});
  sum.then(Group::Kind::kApply, term.type.dtype, {0, 1}, ElementwiseOp::kAdd);
  lower_map(plan, sum, out);
}

View dense_copy(PlanBuilder& plan, const View& view, DType dtype) {
  View out = plan.allocate(plan.device_of(view), {dtype, view.type.shape});
  lower_copy(plan, view, out);
  return out;
}

Launch reduction_launch(const Reduction& reduction, const LocalFormula& input,
                        const std::vector<bool>& reduced, const View& out,
                        const std::optional<ReducePart>& part) {
  const bool counts = reduction.op == ReduceOp::kArgMin || reduction.op == ReduceOp::kArgMax;
  auto [launch, kept] =
      fold_over(input, reduced, !counts, out, part ? state_words(reduction.op) : 1);
  coalesce(launch, kept, launch.shape.size());
  kept = coalesce(launch, 0, kept);
  launch.kernel = ReduceKernel{input.group, reduction.op, reduction.options.ddof, kept, part};
  return std::move(launch);
}

Launch top_launch(const Ranking& ranking, const LocalFormula& input,
                  const std::vector<bool>& reduced, std::int64_t first_index, const View& out) {
  auto [launch, kept] = fold_over(input, reduced, false, out, ranking.words());
  coalesce(launch, 0, kept);
  launch.kernel = TopKernel{input.group, ranking, first_index};
  return std::move(launch);
}

void lower_merge(PlanBuilder& plan, const Kernel& kernel, const View& states, std::int64_t words,
                 const View& out, std::int64_t out_words) {
  const Launch launch{
      kernel,
      {states.type.shape[1] / words, states.type.shape[0]},
      {{states.type.dtype, states.offset / words, {1, states.strides[0] / words}, words}},
      {out.type.dtype, out.offset / out_words, {1, 0}, out_words}};
  plan.launch(launch, {states.buffer}, out.buffer);
}

void lower_product(PlanBuilder& plan, const ProductKernel& kernel, View a, View b, const View& out,
                   std::optional<View> bias) {
  const DType dtype = promote(a.type.dtype, b.type.dtype);
  // The tensor cores take int8 only when both operands run along k.
  const bool along_k = dtype == DType::kInt8 && out.type.dtype == DType::kInt32 &&
                       out.type.shape.end()[-2] > 64 && out.type.shape.back() > 64;
  swap_last_axes(b);
  a = product_operand(plan, a, dtype, along_k);
  b = product_operand(plan, b, dtype, along_k);
  if (bias && !is_dense(*bias)) bias = dense_copy(plan, *bias, bias->type.dtype);
  if (!along_k || !kernel.accumulate) return launch_product(plan, kernel, a, b, out, bias);

  // They may saturate where the sum must wrap, so it is taken apart from them.
  const View term = plan.allocate(plan.device_of(out), out.type);
  launch_product(plan, {kernel.precision}, a, b, term);
  lower_addition(plan, term, out);
}

}  // namespace telemat
