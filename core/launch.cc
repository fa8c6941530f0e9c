#include "core/launch.h"

#include <algorithm>

namespace telemat {
namespace {

/// `row` and `column` count from the end of the launch's axes, where m, n and k are.
MatrixLayout matrix_of(const Layout& layout, int row, int column) {
  const auto end = layout.strides.end();
  return {end[row], end[column], Shape(layout.strides.begin(), end - 3)};
}

}  // namespace

int Group::cost() const {
  constexpr int kRandomCost = 40;
  int total = 0;
  for (const Node& node : nodes) {
    if (node.kind == Kind::kUniform || node.kind == Kind::kNormal) {
      total += kRandomCost;
    } else if (node.kind != Kind::kScalar) {
      total += node.kind == Kind::kApply ? info_of(node.op).cost : 1;
    }
  }
  return std::max(total, 1);
}

const Group* group_of(const Kernel& kernel) {
  return std::visit(
      [](const auto& kind) -> const Group* {
        if constexpr (requires { kind.group; }) return &kind.group;
        return nullptr;
      },
      kernel);
}

double distinct_bytes(const Layout& layout, const Shape& shape) {
  if (layout.role == Role::kPositions) return 0;
  auto bytes = static_cast<double>(layout.element_bytes());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (layout.strides[axis] != 0 || layout.role == Role::kTable) {
      bytes *= static_cast<double>(shape[axis]);
    }
  }
  return bytes;
}

const Layout* leading_input(const Launch& launch) {
  const auto found = std::ranges::max_element(
      launch.inputs, {}, [&](const Layout& input) { return distinct_bytes(input, launch.shape); });
  return found == launch.inputs.end() || found->role == Role::kPositions ? nullptr : &*found;
}

std::optional<Launch> epilogue_of(const Launch& product) {
  const std::optional<std::uint64_t> floor = std::get<ProductKernel>(product.kernel).floor;
  const DType dtype = product.output.dtype;
  Group group{{{Group::Kind::kLoad, dtype, {0}}}, {}};
  const auto apply = [&](ElementwiseOp op, Group::Kind kind, std::size_t operand) {
    const std::size_t last = group.nodes.size() - 1;
    group.nodes.push_back({kind, dtype, {operand}});
    group.nodes.push_back({Group::Kind::kApply, dtype, {last, last + 1}, op});
  };
  Launch map{{}, product.shape, {product.output}, product.output};
  if (product.inputs.size() > 2) {
    apply(ElementwiseOp::kAdd, Group::Kind::kLoad, 1);
    map.inputs.push_back(product.inputs[2]);
  }
  if (floor) {
    apply(ElementwiseOp::kMaximum, Group::Kind::kScalar, 0);
    group.scalars.push_back(*floor);
  }
  if (group.nodes.size() == 1) return std::nullopt;
  map.kernel = MapKernel{std::move(group)};
  map.shape.pop_back();
  map.output.strides.pop_back();
  for (Layout& input : map.inputs) input.strides.pop_back();
  return map;
}

Product::Product(const Launch& launch)
    : m(launch.shape.end()[-3]),
      n(launch.shape.end()[-2]),
      k(launch.shape.end()[-1]),
      batch(launch.shape.begin(), launch.shape.end() - 3),
      a(matrix_of(launch.inputs[0], -3, -1)),
      b(matrix_of(launch.inputs[1], -1, -2)),
      c(matrix_of(launch.output, -3, -2)) {}

std::int64_t offset_of(std::int64_t index, std::span<const std::int64_t> shape,
                       std::span<const std::int64_t> strides) {
  std::int64_t offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

std::optional<BlasLayout> blas_layout(const MatrixLayout& matrix, std::int64_t rows,
                                      std::int64_t columns) {
  // The stride of an axis of length 1 means nothing, and BLAS still checks it.
  if (matrix.column_stride == 1 || columns == 1) {
    const std::int64_t leading = rows == 1 ? columns : matrix.row_stride;
    if (leading >= columns) return BlasLayout{false, leading};
  }
  if (matrix.row_stride == 1 || rows == 1) {
    const std::int64_t leading = columns == 1 ? rows : matrix.column_stride;
    if (leading >= rows) return BlasLayout{true, leading};
  }
  return std::nullopt;
}

}  // namespace telemat
