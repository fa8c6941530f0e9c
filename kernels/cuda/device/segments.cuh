// Sums rows by their labels. The generated code defines In, Label and Out before this file.
//
// A stable radix sort brings each segment's rows together. Threads then sum fixed runs of them,
// and the sums at the runs' edges are the rows of the next level, so the order of every sum
// follows from the labels alone.
#pragma once

#include "memory.cuh"
#include "segment_arguments.cuh"

namespace telemat::cuda {

using Sum = If<kFloat<In>, Work<In>, unsigned long long>;

constexpr unsigned kWholeWarp = ~0U;
constexpr int kWarps = kThreads / 32;
constexpr unsigned kSkipped = ~0U;
constexpr int kRowsInFlight = 8;

/// A thread's rows of its block's tile. A warp's are consecutive, and go round by round.
__forceinline__ void read_tile(const SortArguments& job, LabelledRow (&rows)[kSortRounds]) {
  const unsigned first =
      blockIdx.x * kSortTile + threadIdx.x / 32 * (32 * kSortRounds) + threadIdx.x % 32;
  if (job.shift == 0) {
    const auto* labels = static_cast<const Stored<Label>*>(job.labels);
#pragma unroll
    for (int round = 0; round < kSortRounds; ++round) {
      const unsigned row = first + round * 32;
      const Index label = static_cast<Label>(labels[min(row, job.rows - 1) * job.label_stride]);
      const bool kept = row < job.rows && label >= 0 && label < job.segments;
      rows[round] = {kept ? static_cast<unsigned>(label) : kSkipped, row};
    }
  } else {
    const unsigned count = *job.kept_rows;
#pragma unroll
    for (int round = 0; round < kSortRounds; ++round) {
      const unsigned i = first + round * 32;
      rows[round] = i < count ? job.from[i] : LabelledRow{kSkipped, 0};
    }
  }
}

/// kDigits for a row that is skipped.
__forceinline__ unsigned digit_of(LabelledRow row, int shift) {
  return row.label == kSkipped ? kDigits : (row.label >> shift) % kDigits;
}

struct Prefix {
  unsigned before;  ///< The sum over the block's earlier threads.
  unsigned total;
};

/// Every thread of the block must call it.
__forceinline__ Prefix scan_block(unsigned value) {
  __shared__ unsigned warp_totals[kWarps];
  unsigned through = value;
#pragma unroll
  for (int gap = 1; gap < 32; gap *= 2) {
    const unsigned earlier = __shfl_up_sync(kWholeWarp, through, gap);
    if (threadIdx.x % 32 >= gap) through += earlier;
  }
  if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = through;
  __syncthreads();
  Prefix prefix{through - value, 0};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp < threadIdx.x / 32) prefix.before += warp_totals[warp];
    prefix.total += warp_totals[warp];
  }
  __syncthreads();
  return prefix;
}

/// A block for each tile.
extern "C" __global__ void __launch_bounds__(kThreads)
    segment_count(const __grid_constant__ SortArguments job) {
  __shared__ unsigned counts[kDigits];
  counts[threadIdx.x] = 0;
  LabelledRow rows[kSortRounds];
  read_tile(job, rows);
  __syncthreads();
#pragma unroll
  for (const LabelledRow& row : rows) {
    if (row.label != kSkipped) atomicAdd(&counts[digit_of(row, job.shift)], 1U);
  }
  __syncthreads();
  job.tile_counts[threadIdx.x * job.tiles + blockIdx.x] = counts[threadIdx.x];
}

/// A block for each digit.
extern "C" __global__ void __launch_bounds__(kThreads)
    segment_scan(const __grid_constant__ SortArguments job) {
  unsigned* counts = job.tile_counts + blockIdx.x * job.tiles;
  unsigned total = 0;
  for (unsigned first = 0; first < job.tiles; first += kThreads) {
    const unsigned tile = first + threadIdx.x;
    const Prefix prefix = scan_block(tile < job.tiles ? counts[tile] : 0);
    if (tile < job.tiles) counts[tile] = total + prefix.before;
    total += prefix.total;
  }
  if (threadIdx.x == 0) job.digit_counts[blockIdx.x] = total;
}

/// A block for each tile.
extern "C" __global__ void __launch_bounds__(kThreads)
    segment_scatter(const __grid_constant__ SortArguments job) {
  // How many of each digit each warp has, and then where the first of them goes.
  __shared__ unsigned places[kWarps][kDigits];
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) places[warp][threadIdx.x] = 0;
  LabelledRow rows[kSortRounds];
  read_tile(job, rows);
  const Prefix digits = scan_block(job.digit_counts[threadIdx.x]);
  if (job.shift == 0 && blockIdx.x == 0 && threadIdx.x == 0) *job.kept_rows = digits.total;

  unsigned* own = places[threadIdx.x / 32];
  unsigned ranks[kSortRounds];
#pragma unroll
  for (int round = 0; round < kSortRounds; ++round) {
    const unsigned digit = digit_of(rows[round], job.shift);
    const unsigned peers = __match_any_sync(kWholeWarp, digit);
    const unsigned earlier = __popc(peers & ((1U << threadIdx.x % 32) - 1));
    ranks[round] = digit < kDigits ? own[digit] + earlier : 0;
    __syncwarp();
    if (digit < kDigits && earlier == 0) own[digit] += __popc(peers);
    __syncwarp();
  }
  __syncthreads();

  unsigned place = digits.before + job.tile_counts[threadIdx.x * job.tiles + blockIdx.x];
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const unsigned count = places[warp][threadIdx.x];
    places[warp][threadIdx.x] = place;
    place += count;
  }
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kSortRounds; ++round) {
    const unsigned digit = digit_of(rows[round], job.shift);
    if (digit < kDigits) job.to[own[digit] + ranks[round]] = rows[round];
  }
}

/// A thread sums `kLanes` columns of one run, and its neighbours the next columns.
template <class T, int kLanes>
__forceinline__ void sum_run(const SegmentArguments& job) {
  Index count = *job.kept_rows;
  for (int level = 0; level < job.level; ++level) count = carries_of(count);
  const Index thread = Index{blockIdx.x} * kThreads + threadIdx.x;
  const Index team = job.columns / kLanes;
  const Index run = thread / team;
  const Index column = thread % team * kLanes;
  if (run * kRunRows >= count) return;
  const LabelledRow* order = job.order + run * kRunRows;
  const int rows = min(count - run * kRunRows, Index{kRunRows});

  const unsigned first_label = order[0].label;
  unsigned label = first_label;
  Pack<Sum, kLanes> sums{};
  const auto finish = [&] {
    Pack<Out, kLanes> result;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) result.lanes[lane] = cast<Out>(sums[lane]);
    result.store(job.out, label * job.columns + column);
    sums = {};
  };
  const auto carry = [&](unsigned edge) {
    const unsigned row = 2 * run + edge;
    sums.store(job.carries, row * job.columns + column);
    if (column == 0) job.carry_order[row] = {label, row};
    sums = {};
  };

#pragma unroll 1
  for (int first = 0; first < rows; first += kRowsInFlight) {
    // Beyond the run's end the last row is repeated, so that no load needs a guard.
    LabelledRow next[kRowsInFlight];
    Pack<T, kLanes> packs[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) next[i] = order[min(first + i, rows - 1)];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      packs[i].load(job.data, next[i].row * job.row_stride + column * job.column_stride);
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (next[i].label != label) {
        if (label == first_label && job.carries != nullptr) {
          carry(0);
        } else {
          finish();
        }
        label = next[i].label;
      }
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        sums.lanes[lane] += first + i < rows ? cast<Sum>(packs[i][lane]) : Sum{};
      }
    }
  }
  if (job.carries == nullptr) return finish();
  // A run of one segment carries zeros as its second edge.
  if (label == first_label) carry(0);
  carry(1);
}

#define TELEMAT_SEGMENT_KERNEL(name, T, lanes)              \
  extern "C" __global__ void __launch_bounds__(kThreads, 3) \
      name(const __grid_constant__ SegmentArguments job) {  \
    sum_run<T, lanes>(job);                                 \
  }

TELEMAT_SEGMENT_KERNEL(segment_rows, In, 1)
TELEMAT_SEGMENT_KERNEL(segment_packed_rows, In, segment_lanes(sizeof(In)))
TELEMAT_SEGMENT_KERNEL(segment_carries, Sum, 1)

}  // namespace telemat::cuda
