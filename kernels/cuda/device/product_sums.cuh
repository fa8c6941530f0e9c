// How every product kernel finds its matrices and finishes its sums. The generated code defines In
// and Out before this file.
#pragma once

#include "arguments.cuh"
#include "operations.cuh"

namespace telemat::cuda {

using Sum = Work<In>;

__forceinline__ Sum join(Sum a, Sum b) {
  return kSame<In, bool> ? static_cast<Sum>(a != 0 || b != 0) : a + b;
}

template <class T>
__forceinline__ Stored<T>* matrix_at(const Problem& p, const MatrixArguments& matrix, Index batch) {
  Index offset = 0;
  for (int axis = p.batch_rank - 1; axis >= 0; --axis) {
    offset += batch % p.batch[axis] * matrix.batch_strides[axis];
    batch /= p.batch[axis];
  }
  return static_cast<Stored<T>*>(matrix.data) + offset;
}

/// The sum is rounded to Out before the bias and the floor, as if a map applied them afterwards.
__forceinline__ void write_sum(const Problem& p, Stored<Out>* row, Index column, Sum sum) {
  Stored<Out>& to = row[column];
  Out result = cast<Out>(p.accumulate != 0 ? join(cast<Sum>(static_cast<Out>(to)), sum) : sum);
  if (p.bias != nullptr) {
    result = ops::add(result, static_cast<Out>(static_cast<const Stored<Out>*>(p.bias)[column]));
  }
  if (p.has_floor != 0) result = ops::maximum(result, from_bits<Out>(p.floor));
  to = result;
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    product_partials(const __grid_constant__ ProblemList list) {
  const Problem& p = list.problems[blockIdx.y];
  const Index count = p.batches * p.m * p.n;
  const Index i = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (p.splits == 1 || i >= count) return;
  Sum sum{};
  for (int split = 0; split < p.splits; ++split) {
    sum = join(sum, static_cast<const Sum*>(p.partials)[split * count + i]);
  }
  Stored<Out>* c = matrix_at<Out>(p, p.c, i / (p.m * p.n));
  write_sum(p, c + i / p.n % p.m * p.c.row_stride, i % p.n, sum);
}

}  // namespace telemat::cuda
