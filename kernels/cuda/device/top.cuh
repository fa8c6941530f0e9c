// Ranks a group's result along its last axis, into a sorted list for each split of each row. The
// generated code defines Group before this file.
#pragma once

#include "memory.cuh"

namespace telemat::cuda {
using Element = Group::Result;
}

#include "top_merge.cuh"

namespace telemat::cuda {

using Arguments = GroupArguments<Group::kInputs>;

constexpr unsigned kWholeWarp = ~0U;
constexpr unsigned kNowhere = ~0U;

// What a lane has in flight must fit in its registers, as must the keys that it becomes.
constexpr int kMostKeys = 16;
constexpr int kMostLoads = Group::kInputs <= 2 ? 4 : Group::kInputs <= 4 ? 2 : 1;
constexpr int kTopLanes = kPackBytes / Group::kWidestBytes;
constexpr int kPackLoads = kMostLoads * kTopLanes <= kMostKeys ? kMostLoads : kMostKeys / kTopLanes;
constexpr int kSingleLoads = 2 * kMostLoads;
constexpr int kSelectBlocks = Group::kInputs == 1 ? 4 : 2;

/// The part of a row that becomes one list. Positions count from its start.
struct Split {
  Offsets<Group::kInputs> origin;
  Index first_index;
  unsigned count;

  __forceinline__ Split(const TopArguments& job, const Arguments& group, Index task) {
    const int last = group.rank - 1;
    const Index begin = task % job.splits * job.span;
    origin = advance(advance({}, group, 0, last, task / job.splits), group, last, last + 1, begin);
    first_index = job.first_index + begin;
    count = min(job.span, job.length - begin);
  }

  template <TopWalk kWalk, class Packs>
  __forceinline__ void load(Packs& packs, const Arguments& group, unsigned position) const {
    Group::each(packs, [&](auto& pack, int i) {
      const Index stride = kWalk == TopWalk::kPacks ? 1 : group.inputs[i].strides[group.rank - 1];
      if (kWalk == TopWalk::kPacksOrSplats && stride == 0) {
        pack.splat(group.inputs[i].data, origin.of[i]);
      } else {
        pack.load(group.inputs[i].data, origin.of[i] + position * stride);
      }
    });
  }

  __forceinline__ Element element(const Arguments& group, unsigned position) const {
    Group::Packs<1> packs;
    load<TopWalk::kSingles>(packs, group, position);
    return Group::apply(packs, 0, group.scalars);
  }

  /// A key has lost the sign of a zero and the payload of a NaN, so this evaluates the group again.
  __forceinline__ Entry entry(const Arguments& group, unsigned position) const {
    const Stored<Element> value = element(group, position);
    Entry result{0, first_index + position};
    memcpy(&result.bits, &value, sizeof value);
    return result;
  }
};

template <class T>
__forceinline__ T warp_max(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    return __reduce_max_sync(kWholeWarp, value);
  } else {
    const unsigned high = warp_max<unsigned>(value >> 32);
    return T{high} << 32 | warp_max<unsigned>(value >> 32 == high ? value : 0);
  }
#else
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) value = max(value, __shfl_xor_sync(kWholeWarp, value, bit));
  return value;
#endif
}

/// The best that a warp has seen, in order, in shared memory. All its lanes make each call
/// together.
struct Leaders {
  Key* keys;
  unsigned* positions;
  int capacity;
  int size = 0;
  Key worst = 0;

  /// Equal keys must be offered in order of position.
  __forceinline__ bool admits(Key key) const { return size < capacity || key > worst; }

  __forceinline__ void insert(Key key, unsigned position) {
    const int old_size = size;
    size = min(size + 1, capacity);
#pragma unroll 1
    for (int base = (size - 1) & ~31; base >= 0; base -= 32) {
      const int i = base + threadIdx.x % 32;
      const bool changes = i < size && (i == old_size || keys[i] < key);
      const bool shifts = changes && i > 0 && keys[i - 1] < key;
      const Key new_key = shifts ? keys[i - 1] : key;
      const unsigned new_position = shifts ? positions[i - 1] : position;
      __syncwarp();
      if (changes) {
        keys[i] = new_key;
        positions[i] = new_position;
      }
      if (__any_sync(kWholeWarp, changes && !shifts)) break;
    }
    __syncwarp();
    worst = keys[size - 1];
  }
};

/// Where a lane's `slot`th element of a batch lies, if its first is at `first`.
template <int kLanes>
__forceinline__ unsigned position_of(unsigned first, unsigned slot) {
  return first + slot / kLanes * (32 * kLanes) + slot % kLanes;
}

/// Takes a batch's elements from the best down, so that even an ascending row makes at most k
/// insertions for each batch. Positions from `end` on hold nothing.
template <int kLanes, int kCount>
__forceinline__ void admit(Leaders& leaders, const Key (&keys)[kCount], unsigned first,
                           unsigned end) {
  unsigned remaining = 0;
#pragma unroll
  for (int i = 0; i < kCount; i += kLanes) {
    if (position_of<kLanes>(first, i) < end) remaining |= ((1U << kLanes) - 1) << i;
  }
  while (true) {
    Key best = 0;
    unsigned slot = kNowhere;
#pragma unroll
    for (int i = kCount - 1; i >= 0; --i) {
      if ((remaining >> i & 1) != 0 && keys[i] >= best) {
        best = keys[i];
        slot = i;
      }
    }
    const Key key = warp_max(best);
    if (!leaders.admits(key)) return;
    const unsigned own =
        slot != kNowhere && best == key ? position_of<kLanes>(first, slot) : kNowhere;
    const unsigned position = ~warp_max(~own);
    if (position == kNowhere) return;
    if (own == position) remaining &= ~(1U << slot);
    leaders.insert(key, position);
  }
}

template <int kLanes, int kLoads>
__forceinline__ void select(Leaders& leaders, const Split& split, const TopArguments& job,
                            const Arguments& group) {
#pragma unroll 1
  for (unsigned batch = 0; batch < split.count; batch += 32 * kLanes * kLoads) {
    const unsigned first = batch + threadIdx.x % 32 * kLanes;
    Group::Packs<kLanes> packs[kLoads];
    const auto load = [&]<TopWalk kWalk>() {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        // A lane beyond the end repeats the last pack, so that no load needs a guard.
        const unsigned position = min(position_of<kLanes>(first, i * kLanes), split.count - kLanes);
        split.load<kWalk>(packs[i], group, position);
      }
    };
    if constexpr (kLanes == 1) {
      load.template operator()<TopWalk::kSingles>();
    } else if (job.walk == TopWalk::kPacks) {
      load.template operator()<TopWalk::kPacks>();
    } else {
      load.template operator()<TopWalk::kPacksOrSplats>();
    }

    Key keys[kLoads * kLanes];
    Key best = 0;
#pragma unroll
    for (int i = 0; i < kLoads * kLanes; ++i) {
      keys[i] = key_of(Group::apply(packs[i / kLanes], i % kLanes, group.scalars), job.smallest);
      best = max(best, keys[i]);
    }
    if (__any_sync(kWholeWarp, leaders.admits(best))) {
      admit<kLanes>(leaders, keys, first, split.count);
    }
  }
}

/// A warp for each split, which keeps at most kMostSelected.
extern "C" __global__ void __launch_bounds__(kThreads, kSelectBlocks)
    top_select(const __grid_constant__ TopArguments job, const __grid_constant__ Arguments group) {
  __shared__ Key keys[kTopWarps][kMostSelected];
  __shared__ unsigned positions[kTopWarps][kMostSelected];
  const int warp = threadIdx.x / 32;
  const Index task = Index{blockIdx.x} * kTopWarps + warp;
  if (task >= job.rows * job.splits) return;
  const Split split(job, group, task);
  Leaders leaders{keys[warp], positions[warp], static_cast<int>(job.kept)};
  if (job.walk == TopWalk::kSingles) {
    select<1, kSingleLoads>(leaders, split, job, group);
  } else {
    select<kTopLanes, kPackLoads>(leaders, split, job, group);
  }
#pragma unroll 1
  for (int i = threadIdx.x % 32; i < leaders.capacity; i += 32) {
    job.lists[task * job.kept + i] =
        i < leaders.size ? split.entry(group, leaders.positions[i]) : padding();
  }
}

/// A block for each split, of at most kTopTile elements, which a bitonic network sorts.
extern "C" __global__ void __launch_bounds__(kThreads)
    top_sort(const __grid_constant__ TopArguments job, const __grid_constant__ Arguments group) {
  __shared__ Key keys[kTopTile];
  __shared__ unsigned positions[kTopTile];
  const Split split(job, group, blockIdx.x);
  unsigned size = 1;
  while (size < split.count) size *= 2;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < size; i += kThreads) {
    // The filling loses every tie by its position, and so stays last.
    keys[i] = i < split.count ? key_of(split.element(group, i), job.smallest) : 0;
    positions[i] = i;
  }
  __syncthreads();

  for (unsigned run = 2; run <= size; run *= 2) {
    for (unsigned gap = run / 2; gap > 0; gap /= 2) {
      for (unsigned pair = threadIdx.x; pair < size / 2; pair += kThreads) {
        const unsigned a = 2 * pair - (pair & (gap - 1));
        const unsigned b = a + gap;
        const Key key_a = keys[a], key_b = keys[b];
        const unsigned position_a = positions[a], position_b = positions[b];
        const bool a_leads = key_a != key_b ? key_a > key_b : position_a < position_b;
        if (a_leads == ((a & run) == 0)) continue;
        keys[a] = key_b;
        keys[b] = key_a;
        positions[a] = position_b;
        positions[b] = position_a;
      }
      __syncthreads();
    }
  }
#pragma unroll 1
  for (Index i = threadIdx.x; i < job.kept; i += kThreads) {
    job.lists[blockIdx.x * job.kept + i] =
        i < split.count ? split.entry(group, positions[i]) : padding();
  }
}

}  // namespace telemat::cuda
