#include "core/launch.h"

namespace telemat {
namespace {

/// `row` and `column` count from the end of the launch's axes, where m, n and k are.
MatrixLayout matrix_of(const Layout& layout, int row, int column) {
  const auto end = layout.strides.end();
  return {end[row], end[column], Shape(layout.strides.begin(), end - 3)};
}

}  // namespace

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
