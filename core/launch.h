// What one kernel launch computes: the plain values that pass from the planner to the kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "core/operations.h"
#include "telemat/types.h"

namespace telemat {

inline constexpr std::size_t kMaxGroupNodes = 64;

/// Elementwise operations that run in one pass over memory. The last node is the result, and
/// every node rounds to its own dtype.
struct Group {
  enum class Kind : std::uint8_t { kLoad, kScalar, kCast, kApply };
  struct Node {
    Kind kind = Kind::kLoad;
    DType dtype = DType::kFloat32;
    /// The input for kLoad, the scalar for kScalar, and earlier nodes otherwise.
    std::vector<std::size_t> operands{};
    ElementwiseOp op = ElementwiseOp::kAdd;
  };
  std::vector<Node> nodes;
  std::vector<std::uint64_t> scalars;  ///< Each holds one element in its low bytes.

  DType dtype() const { return nodes.back().dtype; }
};

/// A strided part of a buffer, over the launch's shape. The offset and strides count elements.
struct Layout {
  DType dtype = DType::kFloat32;
  std::int64_t offset = 0;
  Shape strides{};
  std::int64_t words = 1;  ///< An element is this many values of `dtype`: more only for a state.

  std::int64_t element_bytes() const { return words * static_cast<std::int64_t>(size_of(dtype)); }
};

/// Writes the group's result for each element.
struct MapKernel {
  Group group;
};

/// Where the elements that one launch folds lie among all those of a reduction: in runs of
/// neighbours, the first at `offset` and one every `period`.
struct ReducePart {
  std::int64_t offset = 0;
  std::int64_t run = 1;
  std::int64_t period = 1;
};

/// The int64 words in the state of a part of a reduction. Their meaning is the backend's.
constexpr std::int64_t state_words(ReduceOp op) {
  if (op == ReduceOp::kVar || op == ReduceOp::kStd) return 4;
  return op == ReduceOp::kArgMin || op == ReduceOp::kArgMax ? 2 : 1;
}

/// Folds the group's result over all axes but the first `kept_axes`.
struct ReduceKernel {
  Group group;
  ReduceOp op = ReduceOp::kSum;
  std::uint32_t ddof = 0;
  std::size_t kept_axes = 0;
  std::optional<ReducePart> part{};  ///< If set, each output is a state, for a CombineKernel.
};

/// Merges the states of a reduction's parts in order, and finishes it. The shape is the outputs,
/// then the parts.
struct CombineKernel {
  ReduceOp op = ReduceOp::kSum;
  DType element = DType::kFloat32;  ///< What the parts folded.
  double divisor = 1;               ///< All the elements of one output, less ddof.
};

/// Multiplies two inputs of one dtype. The shape is the batch axes, then m, n and k.
struct ProductKernel {
  Precision precision = Precision::kFull;
  bool accumulate = false;  ///< Adds the product to what the output holds.
};

using Kernel = std::variant<MapKernel, ReduceKernel, CombineKernel, ProductKernel>;

/// A kernel over an index space with no empty axis. A stride is 0 along an axis that its tensor
/// lacks. The output of a map or a reduction is dense; a product's has dense rows.
struct Launch {
  Kernel kernel;
  Shape shape;
  std::vector<Layout> inputs;
  Layout output;
};

/// The buffers of a launch, each aligned to kBufferAlignment. The layouts' offsets are not in them.
struct LaunchBuffers {
  std::span<const std::byte* const> inputs;
  std::byte* output = nullptr;
  std::byte* scratch = nullptr;
};

inline constexpr std::size_t kBufferAlignment = 256;

inline std::int64_t offset_bytes(const Layout& layout) {
  return layout.offset * layout.element_bytes();
}

/// One matrix of a product: its strides along its rows and columns, and along the batch axes.
struct MatrixLayout {
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  Shape batch_strides{};
};

/// A product's launch in the usual terms: c[m, n] = a[m, k] b[k, n] for each batch index.
struct Product {
  explicit Product(const Launch& launch);

  std::int64_t m, n, k;
  Shape batch;
  MatrixLayout a, b, c;
};

/// The offset of the `index`th element, counted row-major over `shape`.
std::int64_t offset_of(std::int64_t index, std::span<const std::int64_t> shape,
                       std::span<const std::int64_t> strides);

/// Where the `index`th matrix over `batch` starts in its buffer.
inline std::int64_t batch_offset_bytes(const Layout& layout, const MatrixLayout& matrix,
                                       const Shape& batch, std::int64_t index) {
  return (layout.offset + offset_of(index, batch, matrix.batch_strides)) *
         static_cast<std::int64_t>(size_of(layout.dtype));
}

/// A matrix as BLAS takes it: row-major, or the transpose of row-major, with a leading dimension.
struct BlasLayout {
  bool transposed = false;
  std::int64_t leading = 0;
};

/// Empty if neither the rows nor the columns are dense.
std::optional<BlasLayout> blas_layout(const MatrixLayout& matrix, std::int64_t rows,
                                      std::int64_t columns);

/// Small products always go to our own kernel, whose result does not depend on batching.
constexpr bool is_small_product(std::int64_t m, std::int64_t n, std::int64_t k) {
  return m <= 64 && n <= 64 && k <= 64;
}

}  // namespace telemat
