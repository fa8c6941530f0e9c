// A value that depends on an inline operand is stacked: it gains a first axis, along which the jobs
// lie. Every other value is shared by the jobs, and is computed once, just as it would be alone.
#include "server/plan/stacker.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/launch.h"
#include "core/shape.h"
#include "server/plan/stacking.h"

namespace telemat {
namespace {

/// Writes the stacked program. A live SegmentSum must not be stacked.
class Stacker {
 public:
  Stacker(const Program& program, std::span<const ValueType> types, std::size_t count)
      : program_(program),
        types_(types),
        lineage_(lineage_of(program)),
        count_(static_cast<std::int64_t>(count)) {}

  Program run() && {
    out_.device = program_.device;
    out_.batchable = program_.batchable;
    for (const Input& input : program_.inputs) {
      const TensorType& type = types_[places_.size()].tensor;
      out_.inputs.push_back(is_inline_operand(input)
                                ? Input(InlineTensor{{type.dtype, with_jobs(type.shape)}})
                                : input);
      places_.push_back(places_.size());
    }
    for (const Node& node : program_.nodes) {
      places_.push_back(lineage_[places_.size()].live ? rewrite(node) : 0);
    }
    for (Output output : program_.outputs) {
      output.value = for_each_job(output.value).number;
      out_.outputs.push_back(std::move(output));
    }
    return std::move(out_);
  }

 private:
  /// A value of the stacked program.
  struct Made {
    std::size_t number = 0;
    Shape shape;
  };

  /// `shape` with ones before it, up to `rank` axes, and the jobs before those.
  Shape with_jobs(Shape shape, std::size_t rank = 0) const {
    if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
    shape.insert(shape.begin(), count_);
    return shape;
  }

  // These take numbers of the original program.
  const Shape& shape_alone(std::size_t value) const { return types_[value].tensor.shape; }
  bool is_stacked(std::size_t value) const { return lineage_[value].stacked; }

  Made made(std::size_t value) const {
    return {places_[value], is_stacked(value) ? with_jobs(shape_alone(value)) : shape_alone(value)};
  }

  /// Ready to be broadcast with values that have `rank` axes for each job. A shared one is left
  /// alone, so a bare number stays bare.
  std::size_t aligned(std::size_t value, std::size_t rank) {
    if (!is_stacked(value)) return places_[value];
    return reshape(made(value), with_jobs(shape_alone(value), rank)).number;
  }

  Made for_each_job(std::size_t value) {
    if (is_stacked(value)) return made(value);
    const Shape shape = with_jobs(shape_alone(value));
    return {emit(Broadcast{shape}, {places_[value]}), shape};
  }

  int stacked_axis(int axis, std::size_t value) const {
    return 1 + (axis < 0 ? axis + static_cast<int>(shape_alone(value).size()) : axis);
  }

  // These take values of the stacked program.
  std::size_t emit(Operation operation, std::vector<std::size_t> operands) {
    out_.nodes.push_back({std::move(operation), std::move(operands)});
    return out_.inputs.size() + out_.nodes.size() - 1;
  }

  Made reshape(const Made& value, const Shape& shape) {
    return value.shape == shape ? value : Made{emit(Reshape{shape}, {value.number}), shape};
  }

  Made swap_matrix_axes(Made value) {
    Axes axes(value.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes.end()[-1], axes.end()[-2]);
    std::swap(value.shape.end()[-1], value.shape.end()[-2]);
    return {emit(Transpose{std::move(axes)}, {value.number}), std::move(value.shape)};
  }

  std::size_t rewrite(const Node& node) {
    operands_ = node.operands;
    result_ = shape_alone(places_.size());
    if (!is_stacked(places_.size())) return unchanged(node.operation);
    return std::visit([&](const auto& how) { return lift(how); }, node.operation);
  }

  std::size_t unchanged(const Operation& operation) {
    std::vector<std::size_t> operands(operands_.begin(), operands_.end());
    for (std::size_t& operand : operands) operand = places_[operand];
    return emit(operation, std::move(operands));
  }

  /// For a cast. The other operations that come here are never stacked.
  template <class How>
  std::size_t lift(const How& how) {
    return unchanged(how);
  }

  std::size_t broadcasting(const Operation& operation) {
    std::vector<std::size_t> operands(operands_.begin(), operands_.end());
    for (std::size_t& operand : operands) operand = aligned(operand, result_.size());
    return emit(operation, std::move(operands));
  }

  std::size_t lift(ElementwiseOp op) { return broadcasting(op); }
  std::size_t lift(const Broadcast& /*how*/) { return broadcasting(Broadcast{with_jobs(result_)}); }
  std::size_t lift(const Reshape& /*how*/) { return unchanged(Reshape{with_jobs(result_)}); }

  std::size_t lift(const Full& how) {
    return broadcasting(Full{{how.type.dtype, with_jobs(result_)}});
  }

  std::size_t lift(Slice how) {
    how.ranges.insert(how.ranges.begin(), Range{});
    return unchanged(how);
  }

  std::size_t lift(const Transpose& how) {
    Axes axes = *permutation(how, types_[operands_[0]].tensor);
    for (int& axis : axes) ++axis;
    axes.insert(axes.begin(), 0);
    return unchanged(Transpose{std::move(axes)});
  }

  std::size_t lift(TopK how) {
    how.options.axis = stacked_axis(how.options.axis, operands_[0]);
    return unchanged(how);
  }

  std::size_t lift(Reduction how) {
    const std::size_t input = operands_[0];
    const std::size_t rank = shape_alone(input).size();
    Axes& axes = how.options.axes;
    for (int& axis : axes) axis = stacked_axis(axis, input);
    if (axes.empty()) {
      // An empty list would take in the jobs' axis, so a tensor with no axes is given one.
      axes.resize(std::max<std::size_t>(rank, 1));
      std::iota(axes.begin(), axes.end(), 1);
      how.options.keepdims = how.options.keepdims && rank > 0;
    }
    return emit(std::move(how), {aligned(input, 1)});
  }

  std::size_t lift(const Concatenate& how) {
    std::vector<std::size_t> operands(operands_.begin(), operands_.end());
    for (std::size_t& operand : operands) operand = for_each_job(operand).number;
    return emit(Concatenate{stacked_axis(how.axis, operands_[0])}, std::move(operands));
  }

  std::size_t lift(const TakeAlongAxis& how) {
    std::vector<std::size_t> operands(operands_.begin(), operands_.end());
    for (std::size_t& operand : operands) {
      Shape shape = with_jobs(shape_alone(operand));
      if (!is_stacked(operand)) shape[0] = 1;
      operand = reshape(made(operand), shape).number;
    }
    return emit(TakeAlongAxis{stacked_axis(how.axis, operands_[0])}, std::move(operands));
  }

  std::size_t lift(const Take& how) {
    const std::size_t table = operands_[0];
    const std::size_t indices = operands_[1];
    const int axis = stacked_axis(how.axis, table);
    if (!is_stacked(indices)) return unchanged(Take{axis});
    if (!is_stacked(table)) {
      // The jobs' axis comes out where the indices' axes begin.
      const std::size_t taken = unchanged(how);
      Axes order(result_.size() + 1);
      std::iota(order.begin(), order.end(), 0);
      std::rotate(order.begin(), order.begin() + axis - 1, order.begin() + axis);
      return axis == 1 ? taken : emit(Transpose{std::move(order)}, {taken});
    }
    Shape picks = with_jobs({}, shape_alone(table).size());
    Shape taken = with_jobs(shape_alone(table));
    picks[axis] = taken[axis] = element_count(shape_alone(indices));
    const std::size_t list = reshape(made(indices), picks).number;
    return reshape({emit(TakeAlongAxis{axis}, {places_[table], list}), taken}, with_jobs(result_))
        .number;
  }

  std::size_t lift(const MatMulOptions& how) {
    const std::size_t a = operands_[0];
    const std::size_t b = operands_[1];
    // Small products stay a batch, because a tall one would go to another kernel.
    const bool tall = is_stacked(a) != is_stacked(b) &&
                      shape_alone(is_stacked(a) ? b : a).size() <= 2 &&
                      !multiplies_small_matrices(how, shape_alone(a), shape_alone(b));
    return reshape(tall ? tall_product(how) : batched_product(how), with_jobs(result_)).number;
  }

  /// The result may have extra axes of length 1.
  Made batched_product(MatMulOptions how) {
    const std::size_t rank = std::max(
        {shape_alone(operands_[0]).size(), shape_alone(operands_[1]).size(), std::size_t{2}});
    Shape result = with_jobs(result_);
    std::vector<std::size_t> operands(operands_.begin(), operands_.end());
    for (const std::size_t side : {1, 0}) {
      std::size_t& operand = operands[side];
      if (is_stacked(operand) && shape_alone(operand).size() == 1) {
        // A vector becomes one row, which on the right is transposed into a column.
        (side == 0 ? how.transpose_a : how.transpose_b) = side == 1;
        result.insert(side == 0 ? result.begin() + rank - 1 : result.end(), 1);
      }
      operand = aligned(operand, rank);
    }
    return {emit(how, std::move(operands)), std::move(result)};
  }

  /// One pass over a shared matrix or vector. The jobs go on the left, as a b = (b' a')' allows, so
  /// that what each of their vectors gives is dense. The result may lack axes of length 1.
  Made tall_product(MatMulOptions how) {
    const bool left = is_stacked(operands_[0]);
    const std::size_t shared = operands_[left ? 1 : 0];
    const Shape& table = shape_alone(shared);
    Made rows = made(operands_[left ? 0 : 1]);
    if (!left) how = {!how.transpose_b, !how.transpose_a, how.out_dtype, how.precision};
    if (std::exchange(how.transpose_a, false) && rows.shape.size() > 2) {
      rows = swap_matrix_axes(rows);
    }
    const Shape unfolded = rows.shape;
    const std::int64_t height = element_count(unfolded) / unfolded.back();
    rows = reshape(rows, {height, unfolded.back()});
    // Evenly spaced rows are lowered to one tall product in any case. Unfolding them here, and not
    // the result, lets that take a bias or run in tiles.
    if (height > count_) rows = reshape(rows, unfolded);

    Made product{emit(how, {rows.number, places_[shared]}), rows.shape};
    product.shape.pop_back();
    if (table.size() == 1) return product;
    product.shape.push_back(table[how.transpose_b ? 0 : 1]);
    return left || height == count_ ? product : swap_matrix_axes(product);
  }

  const Program& program_;
  std::span<const ValueType> types_;
  std::vector<Lineage> lineage_;
  std::int64_t count_;
  Program out_;
  std::vector<std::size_t> places_;  ///< Where each original value so far is in `out_`.
  // Of the node that is being rewritten, as they are alone.
  std::span<const std::size_t> operands_;
  Shape result_;
};

}  // namespace

std::vector<Lineage> lineage_of(const Program& program) {
  std::vector<Lineage> values;
  values.reserve(program.inputs.size() + program.nodes.size());
  for (const Input& input : program.inputs) values.push_back({.stacked = is_inline_operand(input)});
  for (const Node& node : program.nodes) {
    Lineage value{.joined = std::holds_alternative<Concatenate>(node.operation),
                  .multiplied = std::holds_alternative<MatMulOptions>(node.operation)};
    for (const std::size_t operand : node.operands) {
      value.stacked = value.stacked || values[operand].stacked;
      value.joined = value.joined || values[operand].joined;
      value.multiplied = value.multiplied || values[operand].multiplied;
    }
    values.push_back(value);
  }
  for (const Output& output : program.outputs) values[output.value].live = true;
  for (std::size_t node = program.nodes.size(); node-- > 0;) {
    if (!values[program.inputs.size() + node].live) continue;
    for (const std::size_t operand : program.nodes[node].operands) values[operand].live = true;
  }
  return values;
}

bool multiplies_small_matrices(const MatMulOptions& options, const Shape& a, const Shape& b) {
  const std::int64_t m = a.size() > 1 ? a.end()[options.transpose_a ? -1 : -2] : 1;
  const std::int64_t n = b.size() > 1 ? b.end()[options.transpose_b ? -2 : -1] : 1;
  return is_small_product(m, n, a.end()[options.transpose_a && a.size() > 1 ? -2 : -1]);
}

Program stack(const Program& program, std::span<const ValueType> types, std::size_t count) {
  return Stacker(program, types, count).run();
}

}  // namespace telemat
