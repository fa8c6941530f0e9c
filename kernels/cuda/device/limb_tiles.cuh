// Where a block's tile lies, how its bricks reach shared memory, and how its sums are stored.
#pragma once

#include "limb_cut.cuh"

namespace telemat::cuda {

constexpr int kTileBricks = tile_bricks(kFloats);
constexpr int kTileColumns = kTileBricks * kBrickSides;

/// One thread of the first four warps copies. Each other warp multiplies 16 rows of the tile.
constexpr int kCopyingThreads = 128;
constexpr int kMultiplyingWarps = (kLimbThreads - kCopyingThreads) / 32;

__forceinline__ int multiplying_warp() {
  // The shuffle tells the compiler that the lanes agree.
  return __shfl_sync(~0U, (threadIdx.x - kCopyingThreads) / 32, 0);
}

/// The tile of a task that the cluster's block `rank` has.
struct Tile {
  __forceinline__ Tile(const LimbProblem& problem, unsigned task, unsigned rank) {
    // Tasks go down a stripe before they go across it, so that those that run together share most.
    constexpr unsigned kStripe = 16 / kClusterBlocks;
    const unsigned down = problem.a.bands / kClusterBlocks;
    const unsigned across = problem.b.bands / kTileBricks;
    layer = task / (down * across);
    const unsigned top = task % (down * across) / (kStripe * across) * kStripe;
    const unsigned within = task % (down * across) - top * across;
    const unsigned height = ::min(kStripe, down - top);
    const unsigned row_band = (top + within % height) * kClusterBlocks + rank;
    const unsigned column_band = within / height * kTileBricks;
    const auto batches = static_cast<unsigned>(problem.p.batches);
    const auto span = static_cast<unsigned>(problem.p.span / kChunkDepth);
    batch = layer % batches;
    row = Index{row_band} * kBrickSides;
    column = Index{column_band} * kBrickSides;
    a_band = (problem.a.copies > 1 ? batch * problem.a.bands : 0) + row_band;
    b_band = (problem.b.copies > 1 ? batch * problem.b.bands : 0) + column_band;
    first_chunk = layer / batches * span;
    end_chunk = ::min(first_chunk + span, problem.chunks);
  }

  Index row, column;
  unsigned layer, batch;
  unsigned a_band, b_band;  ///< Counted over all copies.
  unsigned first_chunk, end_chunk;
};

/// Slots in shared memory, which are filled and emptied in turn. Each holds a brick of a and those
/// of b. Every thread keeps its own place.
class Ring {
 public:
  static constexpr int kSlotBytes = (1 + kTileBricks) * kBrickBytes;
  static constexpr int kSlots = (kLimbSharedBytes - 2048) / kSlotBytes;

  /// Every thread of the cluster makes one, at the same time.
  __forceinline__ explicit Ring(const void* shared)
      : base_((hopper::address_of(shared) + 1023) / 1024 * 1024) {
    if (threadIdx.x < kSlots) {
      hopper::make_barrier(filled(threadIdx.x), 1);
      hopper::make_barrier(emptied(threadIdx.x), (kReadingLanes + 1) * kMultiplyingWarps);
    }
    hopper::sync_cluster();
  }

  /// A block fetches its own brick of a, and its share of b for the whole cluster.
  __forceinline__ void fill(const LimbProblem& problem, const Tile& tile, unsigned chunk,
                            int a_limb, int b_limb) {
    const auto brick = [&](const LimbOperand& operand, unsigned band, int limb) {
      return operand.bricks +
             ((Index{band} * problem.chunks + chunk) * kLimbs + limb) * kBrickBytes;
    };
    hopper::await(emptied(slot_), lap_ ^ 1);
    hopper::expect(filled(slot_), kSlotBytes);
    hopper::copy(a(slot_), brick(problem.a, tile.a_band, a_limb), kBrickBytes, filled(slot_));
    constexpr int kShare = kTileBricks * kBrickBytes / kClusterBlocks;
    const int offset = blockIdx.x % kClusterBlocks * kShare;
    hopper::multicast(
        b(slot_) + offset,
        brick(problem.b, tile.b_band + offset / kBrickBytes, b_limb) + offset % kBrickBytes, kShare,
        filled(slot_), (1 << kClusterBlocks) - 1);
    advance();
  }

  /// Waits for the next slot to be full.
  __forceinline__ int take() {
    const int slot = slot_;
    hopper::await(filled(slot), lap_);
    advance();
    return slot;
  }

  /// Each multiplying warp calls it once it has read all that it needs of the slot.
  __forceinline__ void release(int slot) const {
    static_assert(kClusterBlocks == 2);
    const unsigned lane = threadIdx.x % 32;
    hopper::arrive(emptied(slot), lane < kReadingLanes);
    hopper::arrive_at(emptied(slot), blockIdx.x % 2 ^ 1, lane == 0);
  }

  __forceinline__ unsigned a(int slot) const { return base_ + slot * kSlotBytes; }
  __forceinline__ unsigned b(int slot) const { return a(slot) + kBrickBytes; }

 private:
  /// An arrival orders only its own thread's loads, and with three limbs every lane loads from a's
  /// brick. What the tensor cores read, one lane can release for its warp.
  static constexpr int kReadingLanes = kLimbs == 3 ? 32 : 1;

  __forceinline__ unsigned filled(int slot) const { return a(kSlots) + slot * 8; }
  __forceinline__ unsigned emptied(int slot) const { return filled(kSlots + slot); }

  __forceinline__ void advance() {
    if (++slot_ < kSlots) return;
    slot_ = 0;
    lap_ ^= 1;
  }

  unsigned base_;
  int slot_ = 0;
  unsigned lap_ = 0;
};

/// Stores a thread's sums, in the tensor cores' order, as `write_sum` would. Each stage is a loop
/// of its own, so that its loads are in flight together.
class TileStore {
 public:
  __forceinline__ TileStore(const Problem& p, const Tile& tile) : p_(p) {
    const Index row = tile.row + multiplying_warp() * 16 + threadIdx.x % 32 / 4;
    column_ = tile.column + threadIdx.x % 4 * 2;
    stride_ = p.splits > 1 ? p.n : p.c.row_stride;
    to_ = p.splits > 1 ? static_cast<Out*>(p.partials) + tile.layer * p.m * p.n
                       : matrix_at<Out>(p, p.c, tile.batch);
    to_ += row * stride_ + column_;
    const auto columns = static_cast<int>(::min(p.n - column_, Index{kTileColumns}));
    columns_[0] = row < p.m ? columns : 0;
    columns_[1] = row + 8 < p.m ? columns : 0;
  }

  /// `sums` start at the thread's `first`.
  template <int kCount>
  __forceinline__ void operator()(int first, Out (&sums)[kCount]) const {
    const auto each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int column = (first + i) / 4 * 8 + i % 2;
        const int half = i / 2 % 2;
        visit(i, to_ + half * 8 * stride_ + column, column, column < columns_[half]);
      }
    };
    if (p_.splits == 1 && p_.accumulate != 0) {
      each([&](int i, Out* at, int, bool in) { sums[i] = ops::add(in ? *at : Out{}, sums[i]); });
    }
    if (p_.splits == 1 && p_.bias != nullptr) {
      const Out* bias = static_cast<const Out*>(p_.bias) + column_;
      each([&](int i, Out*, int column, bool in) {
        sums[i] = ops::add(sums[i], in ? __ldg(bias + column) : Out{});
      });
    }
    if (p_.splits == 1 && p_.has_floor != 0) {
      each([&](int i, Out*, int, bool) {
        sums[i] = ops::maximum(sums[i], from_bits<Out>(p_.floor));
      });
    }
    struct alignas(2 * sizeof(Out)) Pair {
      Out first, second;
    };
    if (reinterpret_cast<Index>(to_) % sizeof(Pair) == 0 && p_.n % 2 == 0 && stride_ % 2 == 0) {
      each([&](int i, Out* at, int, bool in) {
        if (i % 2 == 0 && in) *reinterpret_cast<Pair*>(at) = {sums[i], sums[i | 1]};
      });
    } else {
      each([&](int i, Out* at, int, bool in) {
        if (in) *at = sums[i];
      });
    }
  }

 private:
  const Problem& p_;
  Out* to_;
  Index column_, stride_;
  int columns_[2];  ///< From the thread's first to the edge, in each of its two rows.
};

/// The body of `limb_product`. Both functions take a task and the tile of it that this block has.
template <class Copy, class Multiply>
__forceinline__ void run_tasks(const LimbProblem& problem, Copy copy, Multiply multiply) {
  extern __shared__ unsigned char shared[];
  Ring ring(shared);
  const auto each_task = [&](auto work) {
    for (unsigned task = blockIdx.x / kClusterBlocks; task < problem.tasks;
         task += gridDim.x / kClusterBlocks) {
      work(ring, task, Tile(problem, task, blockIdx.x % kClusterBlocks));
    }
  };
  // A block stays until its partner has stopped arriving at its barriers.
  if (threadIdx.x < kCopyingThreads) {
    hopper::give_registers<40>();
    if (threadIdx.x == 0) each_task(copy);
    __syncwarp();
    hopper::sync_cluster();
  } else {
    hopper::take_registers<232>();
    each_task(multiply);
    hopper::sync_cluster();
  }
}

}  // namespace telemat::cuda
