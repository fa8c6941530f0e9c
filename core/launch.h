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
  /// Each says what a node's operands are.
  enum class Kind : std::uint8_t {
    kLoad,     ///< An input.
    kScalar,   ///< A scalar.
    kCast,     ///< An earlier node.
    kApply,    ///< Earlier nodes, of the dtypes in the operation's Signature.
    kUniform,  ///< Two earlier int64 nodes: the position and the seed, as in core/philox.h.
    kNormal,   ///< The same.
    kLookup,   ///< A table input, an earlier int64 node, and the first scalar of a Lookup.
  };
  struct Node {
    Kind kind = Kind::kLoad;
    DType dtype = DType::kFloat32;
    std::vector<std::size_t> operands{};
    ElementwiseOp op = ElementwiseOp::kAdd;
    bool operator==(const Node&) const = default;
  };
  std::vector<Node> nodes;
  std::vector<std::uint64_t> scalars;  ///< Each holds one element in its low bytes.

  DType dtype() const { return nodes.back().dtype; }
  /// For one element, roughly, in additions.
  int cost() const;
};

/// Four scalars in a row. An index i, plus `length` if it is negative, picks the element that is
/// (i - first) * stride beyond the table's layout. Outside [first, first + count) it gives zero.
struct Lookup {
  std::int64_t length, first, count, stride;
};

enum class Role : std::uint8_t {
  kElements,
  kPositions,  ///< It has no buffer: each int64 element is its own offset.
  kTable,      ///< Only a kLookup node reads it.
};

/// A strided part of a buffer, over the launch's shape. The offset and strides count elements.
struct Layout {
  DType dtype = DType::kFloat32;
  std::int64_t offset = 0;
  Shape strides{};
  std::int64_t words = 1;  ///< An element is this many values of `dtype`: more only for a state.
  Role role = Role::kElements;
  std::int64_t reach = 0;  ///< How many elements further an index or a label can lead.

  std::int64_t element_bytes() const { return words * static_cast<std::int64_t>(size_of(dtype)); }
};

/// Writes the group's result for each element.
struct MapKernel {
  Group group;
};

/// Where the elements that one launch folds lie among all those of a reduction: the ith is at
/// offset + offset_of(i, lengths, strides).
struct ReducePart {
  std::int64_t offset = 0;
  Shape lengths{};
  Shape strides{};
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
  bool finish = true;               ///< Otherwise each output is a state again.
};

/// One of the k entries in the state of a topk, which are in order from the best. Entries that
/// too few elements leave over come last and have the index -1.
struct Ranked {
  std::uint64_t bits;  ///< The element, in the low bytes.
  std::int64_t index;
};

/// NaN is greater than any number, the two zeros are equal, and a tie goes to the lower index.
struct Ranking {
  std::int64_t k = 1;
  bool smallest = false;

  std::int64_t words() const { return 2 * k; }
};

/// Ranks the group's result along the last axis. Each output is a state.
struct TopKernel {
  Group group;
  Ranking ranking;
  std::int64_t first_index = 0;  ///< Added to every index.
};

/// Merges the states of a topk's parts into one. The shape is the outputs, then the parts.
struct MergeTopKernel {
  DType element = DType::kFloat32;
  Ranking ranking;
};

/// Sums the rows of input 0 by the integer labels in input 1, and skips a row whose label is out
/// of range. The shape is the rows, then the columns. It writes all of a dense [segments, columns],
/// as int64 for integers and bools, and for floats as their own dtype or float32.
struct SegmentKernel {
  std::int64_t segments = 1;
};

/// Multiplies two inputs of one dtype. The shape is the batch axes, then m, n and k. A third input,
/// if any, is a bias of the output's dtype that is dense along n and constant along the other axes.
/// The bias and the floor give the same result as `epilogue_of` does after the plain product.
struct ProductKernel {
  Precision precision = Precision::kFull;
  bool accumulate = false;               ///< Adds the product to what the output holds.
  std::optional<std::uint64_t> floor{};  ///< The result is the maximum of itself and this element.
  /// If not 0, this is some rows of a product that has so many and no batch axes. Each element is
  /// summed just as it would be in that one.
  std::int64_t whole_rows = 0;
  /// If not 0, the product is taken as core/limbs.h says, and k is split into parts of this length.
  std::int64_t limb_span = 0;
};

using Kernel = std::variant<MapKernel, ReduceKernel, CombineKernel, ProductKernel, TopKernel,
                            MergeTopKernel, SegmentKernel>;

/// A kernel over an index space with no empty axis. A stride is 0 along an axis that its tensor
/// lacks. A map's output has any strides, a product's has dense rows, and the others' are dense.
struct Launch {
  Kernel kernel;
  Shape shape;
  std::vector<Layout> inputs;
  Layout output;
};

/// Null if the kernel has none.
const Group* group_of(const Kernel& kernel);

/// The input that a kernel should walk in order: the first of those with the most distinct bytes.
/// Null if none has a buffer.
const Layout* leading_input(const Launch& launch);

/// How many bytes of a buffer `layout` touches over `shape`.
double distinct_bytes(const Layout& layout, const Shape& shape);

/// A map that applies a product's bias and floor to its output in place, if it has either. Its
/// inputs are that output and then any bias.
std::optional<Launch> epilogue_of(const Launch& product);

/// The buffers of a launch, each aligned to kBufferAlignment. The layouts' offsets are not in them.
struct LaunchBuffers {
  std::span<const std::byte* const> inputs;  ///< Null for Role::kPositions.
  std::byte* output = nullptr;
  std::byte* scratch = nullptr;
  std::byte* marks = nullptr;  ///< Null, or a pinned byte for each of kLimbMethods.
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
