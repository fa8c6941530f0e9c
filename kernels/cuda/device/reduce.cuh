// Folds a group's result. The generated code defines Group, Reducer and Out before this file.
//
// A team of threads shares each output. Block (x, y) takes the xth run of outputs and the yth
// split of their elements; with several splits, reduce_partials finishes the work, and for a part
// of a larger reduction, reduce_part does. The order of every sum follows from the launch's
// geometry alone.
#pragma once

#include "memory.cuh"
#include "parts.cuh"

namespace telemat::cuda {

using Arguments = GroupArguments<Group::kInputs>;
using Element = Group::Result;
using State = Reducer::State;
static_assert(sizeof(State) <= kMaxStateBytes && sizeof(State) % 4 == 0);

constexpr int kWarpBits = 5;

/// A thread's place: which member of its team it is, and which of the block's teams that is.
struct Seat {
  int member, team, teams;
  __forceinline__ explicit Seat(Team by)
      : member((threadIdx.x >> by.shift) & ((1 << by.bits) - 1)),
        team(by.shift == 0 ? threadIdx.x >> by.bits : threadIdx.x & ((1 << by.shift) - 1)),
        teams(kThreads >> by.bits) {}
};

/// Leaves each team's merged states with its first member. Every thread of the block must call it.
template <bool kAcrossWarps, int kCount>
__forceinline__ void merge_team(State (&states)[kCount], Team team, bool first_member) {
  const int end = team.shift + team.bits;
#pragma unroll 1
  for (int bit = team.shift; bit < end && bit < kWarpBits; ++bit) {
#pragma unroll
    for (State& state : states) {
      unsigned words[sizeof(State) / 4];
      memcpy(words, &state, sizeof words);
#pragma unroll
      for (unsigned& word : words) word = __shfl_xor_sync(~0U, word, 1 << bit);
      State other;
      memcpy(&other, words, sizeof words);
      state = Reducer::merge(state, other);
    }
  }
  if constexpr (kAcrossWarps) {
    const int low = team.shift > kWarpBits ? team.shift : kWarpBits;
    if (end <= low) return;
    __shared__ State shared[kCount][kThreads];
#pragma unroll
    for (int i = 0; i < kCount; ++i) shared[i][threadIdx.x] = states[i];
    __syncthreads();
    if (!first_member) return;
#pragma unroll 1
    for (int other = 1; other < 1 << (end - low); ++other) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        states[i] = Reducer::merge(states[i], shared[i][threadIdx.x + (other << low)]);
      }
    }
  }
}

template <Walk kWalk>
__forceinline__ void reduce(const ReduceArguments& job, const Arguments& group) {
  constexpr Access kAccess = access_of(kWalk, Group::kWidestBytes, Group::kInputs);
  constexpr int kAcross = kAccess.across, kAlong = kAccess.along;
  constexpr int kUnroll = kAccess.unroll, kRuns = kAccess.outputs;
  using Packs = Group::Packs<kAcross * kAlong>;
  using Run = reducers::Run<kAlong>;

  // A lone input is packed only where it is dense, so it never pays for the test.
  constexpr bool kSplats = Group::kInputs > 1 && kAcross * kAlong > 1;
  const int packed_axis = (kAcross > 1 ? job.kept_rank : group.rank) - 1;
  const unsigned constants = kSplats ? constant_inputs<Group::kInputs>(group, packed_axis) : 0;

  const Seat seat(job.team);
  const auto output = [&](int run) {
    return ((Index{blockIdx.x} * kRuns + run) * seat.teams + seat.team) * kAcross;
  };
  Offsets<Group::kInputs> origins[kRuns];
  State states[kRuns * kAcross];
  Element firsts[kRuns * kAcross] = {};
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    // A team beyond the last output repeats the first, so that no load needs a guard.
    origins[run] =
        advance({}, group, 0, job.kept_rank, output(run) < job.outputs ? output(run) : 0);
    Group::Packs<kAcross> packs;
    if constexpr (Reducer::kNeedsFirst) {
      load_varying<Group>(packs, group, origins[run], constants);
      splat_constant<Group>(packs, group, origins[run], constants);
    }
#pragma unroll
    for (int lane = 0; lane < kAcross; ++lane) {
      states[run * kAcross + lane] = Reducer::identity();
      if constexpr (Reducer::kNeedsFirst) {
        firsts[run * kAcross + lane] = Group::apply(packs, lane, group.scalars);
      }
    }
  }

  const auto locate = [&](int run, Index index) {
    const int last = kAccess.nested ? group.rank : job.kept_rank + 1;
    return advance(origins[run], group, job.kept_rank, last, index);
  };
  const auto load = [&](Packs& packs, int run, Index index) {
    load_varying<Group>(packs, group, locate(run, index), constants);
  };
  const auto splat = [&](Packs& packs, int run, Index index) {
    splat_constant<Group>(packs, group, locate(run, index), constants);
  };
  const auto fold = [&]<int kLoads>(const Packs* packs, int run, Run where) {
#pragma unroll
    for (int lane = 0; lane < kAcross; ++lane) {
      Element x[kLoads * kAlong];
#pragma unroll
      for (int i = 0; i < kLoads * kAlong; ++i) {
        x[i] = Group::apply(packs[i / kAlong], lane + i % kAlong, group.scalars);
      }
      State& state = states[run * kAcross + lane];
      state = Reducer::merge(state, Reducer::fold(x, where, firsts[run * kAcross + lane]));
    }
  };

  const int step = kAlong << job.team.bits;
  const Index begin = blockIdx.y * job.span;
  const Index end = begin + job.span < job.length ? begin + job.span : job.length;
  Index index = begin + seat.member * kAlong;
#pragma unroll 1
  for (; index + (kUnroll - 1) * step < end; index += kUnroll * step) {
    Packs packs[kRuns][kUnroll];
#pragma unroll
    for (int i = 0; i < kRuns * kUnroll; ++i) {
      load(packs[i / kUnroll][i % kUnroll], i / kUnroll, index + i % kUnroll * step);
    }
    if (constants != 0) {
#pragma unroll
      for (int i = 0; i < kRuns * kUnroll; ++i) {
        splat(packs[i / kUnroll][i % kUnroll], i / kUnroll, index + i % kUnroll * step);
      }
    }
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      fold.template operator()<kUnroll>(packs[run], run, {index, step});
    }
  }
  if constexpr (kUnroll > 1) {
    constexpr int kRest = kUnroll > 4 ? 4 : kUnroll - 1;
#pragma unroll 1
    for (; index < end; index += kRest * step) {
      Packs packs[kRuns][kRest];
#pragma unroll
      for (int i = 0; i < kRuns * kRest; ++i) {
        const Index at = index + i % kRest * step;
        if (at < end) load(packs[i / kRest][i % kRest], i / kRest, at);
      }
#pragma unroll
      for (int i = 0; i < kRuns * kRest; ++i) {
        const Index at = index + i % kRest * step;
        if (at >= end) continue;
        if (constants != 0) splat(packs[i / kRest][i % kRest], i / kRest, at);
        fold.template operator()<1>(&packs[i / kRest][i % kRest], i / kRest, {at, 0});
      }
    }
  }

  // The host gives the walks with several runs no team that is wider than a warp.
  merge_team<kRuns == 1>(states, job.team, seat.member == 0);
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    if (seat.member != 0 || output(run) >= job.outputs) return;
    Pack<Out, kAcross> result;
#pragma unroll
    for (int lane = 0; lane < kAcross; ++lane) {
      const State& state = states[run * kAcross + lane];
      if (job.partials != nullptr) {
        static_cast<State*>(job.partials)[blockIdx.y * job.outputs + output(run) + lane] = state;
      } else {
        result.lanes[lane] = cast<Out>(Reducer::finish(state, job.divisor));
      }
    }
    if (job.partials == nullptr) result.store(job.out, output(run));
  }
}

// Asking for only a few blocks a multiprocessor frees the registers that keep a walk's loads in
// flight together. The walks along packed rows need few, and gain more from extra blocks.
constexpr int kFewBlocks = Group::kInputs > 1 ? 2 : 4;

#define TELEMAT_REDUCE_KERNEL(name, walk, ...)                                                     \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__)                                        \
      name(const __grid_constant__ ReduceArguments job, const __grid_constant__ Arguments group) { \
    reduce<Walk::walk>(job, group);                                                                \
  }

TELEMAT_REDUCE_KERNEL(reduce_rows, kRows, kThreads)
TELEMAT_REDUCE_KERNEL(reduce_short_rows, kShortRows, kThreads)
TELEMAT_REDUCE_KERNEL(reduce_columns, kColumns, kThreads, kFewBlocks)
TELEMAT_REDUCE_KERNEL(reduce_singles, kSingles, kThreads, kFewBlocks)
TELEMAT_REDUCE_KERNEL(reduce_short_singles, kShortSingles, kThreads)
TELEMAT_REDUCE_KERNEL(reduce_nested, kNested, kThreads)
TELEMAT_REDUCE_KERNEL(reduce_nested_rows, kNestedRows, kThreads)

/// Merges the splits of each output, and has one thread call `emit(output, state)`.
template <class Emit>
__forceinline__ void merge_splits(const ReduceArguments& job, Emit emit) {
  const Seat seat(job.team);
  const Index output = Index{blockIdx.x} * seat.teams + seat.team;
  State states[1] = {Reducer::identity()};
  if (output < job.outputs) {
    const State* partials = static_cast<const State*>(job.partials) + output;
#pragma unroll 4
    for (int split = seat.member; split < job.splits; split += 1 << job.team.bits) {
      states[0] = Reducer::merge(states[0], partials[split * job.outputs]);
    }
  }
  merge_team<true>(states, job.team, seat.member == 0);
  if (seat.member == 0 && output < job.outputs) emit(output, states[0]);
}

extern "C" __global__ void __launch_bounds__(kThreads)
    reduce_partials(const __grid_constant__ ReduceArguments job) {
  merge_splits(job, [&](Index output, State state) {
    static_cast<Stored<Out>*>(job.out)[output] = cast<Out>(Reducer::finish(state, job.divisor));
  });
}

extern "C" __global__ void __launch_bounds__(kThreads)
    reduce_part(const __grid_constant__ ReduceArguments job,
                const __grid_constant__ PartArguments part,
                const __grid_constant__ Arguments group) {
  merge_splits(job, [&](Index output, State state) {
    Element first{};
    if constexpr (Reducer::kNeedsFirst) {
      const auto at = advance({}, group, 0, job.kept_rank, output);
      Group::Packs<1> packs;
      load_varying<Group>(packs, group, at, 0);
      first = Group::apply(packs, 0, group.scalars);
    }
    static_cast<PartState<Reducer>*>(job.out)[output] = PartState<Reducer>::of(state, first, part);
  });
}

}  // namespace telemat::cuda
