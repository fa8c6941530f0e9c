#include <algorithm>

#include "core/shape.h"
#include "kernels/cuda/dispatch.h"

namespace telemat::cuda {
namespace {

constexpr Index kShortestSpan = 512;
constexpr Index kMostBlocks = Index{1} << 24;

Index tiles_of(const Problem& p, Index tile) {
  return ceil_div(p.m, tile) * ceil_div(p.n, tile) * p.batches;
}

MatrixArguments matrix_arguments(const MatrixLayout& layout) {
  MatrixArguments matrix{nullptr, layout.row_stride, layout.column_stride, {}};
  std::ranges::copy(layout.batch_strides, matrix.batch_strides);
  return matrix;
}

/// A long k is split only when the tiles cannot fill the GPU.
Problem split_problem_of(const Launch& launch, int multiprocessors) {
  Problem p = problem_of(launch);
  const auto& kernel = std::get<ProductKernel>(launch.kernel);
  Problem whole = p;
  if (kernel.whole_rows != 0) whole.m = kernel.whole_rows;
  const Index wanted =
      std::min(Index{4} * multiprocessors / tiles_of(whole, 64), p.k / kShortestSpan);
  p.span = round_up(ceil_div(p.k, std::max<Index>(wanted, 1)), kProductSide);
  p.splits = static_cast<int>(ceil_div(p.k, p.span));
  return p;
}

}  // namespace

Problem problem_of(const Launch& launch) {
  const Product product(launch);
  Problem p{};
  p.a = matrix_arguments(product.a);
  p.b = matrix_arguments(product.b);
  p.c = matrix_arguments(product.c);
  p.m = product.m;
  p.n = product.n;
  p.k = product.k;
  const auto& kernel = std::get<ProductKernel>(launch.kernel);
  p.accumulate = kernel.accumulate ? 1 : 0;
  p.has_floor = kernel.floor ? 1 : 0;
  p.floor = kernel.floor.value_or(0);
  p.batches = element_count(product.batch);
  p.batch_rank = static_cast<int>(product.batch.size());
  std::ranges::copy(product.batch, p.batch);
  return p;
}

void set_addresses(Problem& p, const Launch& launch, const LaunchBuffers& buffers) {
  p.a.data = const_cast<std::byte*>(buffers.inputs[0]) + offset_bytes(launch.inputs[0]);
  p.b.data = const_cast<std::byte*>(buffers.inputs[1]) + offset_bytes(launch.inputs[1]);
  p.c.data = buffers.output + offset_bytes(launch.output);
  if (launch.inputs.size() > 2) p.bias = buffers.inputs[2] + offset_bytes(launch.inputs[2]);
}

std::size_t product_scratch_bytes(const Launch& launch, int multiprocessors) {
  const Problem p = split_problem_of(launch, multiprocessors);
  return p.splits > 1 ? p.splits * p.batches * p.m * p.n * sizeof(double) : 0;
}

Status launch_products(const Target& target, std::span<const ProductTask> tasks) {
  if (tasks.size() > kMaxProblems) return error(reason::kInternalError, "too many products");
  ProblemList list{};
  const std::span problems(list.problems, tasks.size());
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const auto& [launch, buffers] = tasks[i];
    Problem& p = problems[i] = split_problem_of(launch, target.multiprocessors);
    set_addresses(p, launch, buffers);
    p.partials = buffers.scratch;
  }
  const bool narrow =
      std::ranges::all_of(problems, [](const Problem& p) { return std::min(p.m, p.n) <= 32; });
  Index blocks = 0;
  Index partial_sums = 0;
  for (const Problem& p : problems) {
    blocks = std::max(blocks, tiles_of(p, narrow ? 32 : 64) * p.splits);
    if (p.splits > 1) partial_sums = std::max(partial_sums, p.batches * p.m * p.n);
  }
  const auto rows = static_cast<Index>(tasks.size());
  RETURN_IF_ERROR(target.module.launch(narrow ? "product_32" : "product_64",
                                       std::min(blocks, kMostBlocks), rows, {&list},
                                       target.stream));
  if (partial_sums == 0) return OkStatus();
  return target.module.launch("product_partials", ceil_div(partial_sums, kThreads), rows, {&list},
                              target.stream);
}

}  // namespace telemat::cuda
