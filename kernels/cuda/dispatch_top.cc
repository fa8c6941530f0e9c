#include <algorithm>
#include <array>
#include <vector>

#include "core/shape.h"
#include "kernels/cuda/device/top_arguments.cuh"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/group_arguments.h"
#include "kernels/cuda/source.h"

namespace telemat::cuda {
namespace {

static_assert(sizeof(Entry) == sizeof(Ranked));

constexpr Index kWarpsToFill = 32;  // For each multiprocessor.
constexpr Index kSpanStep = 512;    // Whole batches, for any dtype.
constexpr Index kLongestSpan = Index{1} << 30;

// A list takes many insertions to settle, which only a much longer split repays.
constexpr Index kShortestSplit = 2048;
constexpr Index kSpanForEachKept = 32;

// A wide merge saves launches, but searches more for each entry.
constexpr Index kShortListFan = 16;
constexpr Index kLongListFan = 4;
constexpr Index kLongestShortList = 64;

/// The rounds that merge each row's lists into one of k entries. What they pass on alternates
/// between two areas of the scratch.
class Merger {
 public:
  Merger(const Ranking& ranking, Index rows, Index lists, Index length) {
    do {
      const Index fan = std::min(lists, length <= kLongestShortList ? kShortListFan : kLongListFan);
      lists = ceil_div(lists, fan);
      const Index kept = lists == 1 ? ranking.k : std::min<Index>(ranking.k, fan * length);
      if (lists > 1) {
        Index& area = areas_.at(rounds_.size() % 2);
        area = std::max(area, rows * lists * kept);
      }
      rounds_.push_back({.rows = rows,
                         .merged = lists,
                         .kept = kept,
                         .slots = std::max(fan * length, kept),
                         .fan = static_cast<int>(fan),
                         .smallest = ranking.smallest});
      length = kept;
    } while (lists > 1);
  }

  Index scratch_entries() const { return areas_[0] + areas_[1]; }

  Status run(const Target& target, TopLists lists, Entry* scratch, Entry* out) const {
    for (std::size_t round = 0; round < rounds_.size(); ++round) {
      MergeTopArguments job = rounds_[round];
      job.in = lists;
      job.out = job.merged == 1 ? out : scratch + round % 2 * areas_[0];
      const Index blocks = ceil_div(job.rows * job.merged * job.slots, kThreads);
      RETURN_IF_ERROR(target.module.launch("top_merge", blocks, 1, {&job}, target.stream));
      lists = {job.out, job.merged, job.kept, job.merged * job.kept, job.kept};
    }
    return OkStatus();
  }

 private:
  std::vector<MergeTopArguments> rounds_;
  std::array<Index, 2> areas_{};
};

bool selects(const Ranking& ranking) { return ranking.k <= kMostSelected; }

TopWalk walk_of(const Launch& launch, const Group& group) {
  const std::size_t axis = launch.shape.size() - 1;
  const int lanes = kPackBytes / widest_bytes(group);
  if (launch.shape[axis] % lanes != 0) return TopWalk::kSingles;
  TopWalk walk = TopWalk::kPacks;
  for (const Layout& in : launch.inputs) {
    if (in.strides[axis] == 0) {
      walk = TopWalk::kPacksOrSplats;
    } else if (in.strides[axis] != 1 || !packs_along(launch, in, axis, lanes)) {
      return TopWalk::kSingles;
    }
  }
  return walk;
}

/// All but where the lists go.
TopArguments top_arguments(const Launch& launch, int multiprocessors) {
  const auto& kernel = std::get<TopKernel>(launch.kernel);
  const Index k = kernel.ranking.k;
  const Index length = launch.shape.back();
  Index rows = 1;
  for (std::size_t axis = 0; axis + 1 < launch.shape.size(); ++axis) rows *= launch.shape[axis];

  Index span = kTopTile;
  if (selects(kernel.ranking)) {
    const Index to_fill = std::max<Index>(multiprocessors * kWarpsToFill / rows, 1);
    const Index shortest = std::max(kShortestSplit, k * kSpanForEachKept);
    span =
        round_up(std::clamp<Index>(ceil_div(length, to_fill), shortest, kLongestSpan), kSpanStep);
  }
  const Index splits = ceil_div(length, span);
  return {.rows = rows,
          .length = length,
          .splits = splits,
          .span = span,
          .kept = splits == 1 ? k : std::min(k, span),
          .first_index = kernel.first_index,
          .walk = walk_of(launch, kernel.group),
          .smallest = kernel.ranking.smallest};
}

Merger merger_of_parts(const Launch& launch) {
  const Ranking& ranking = std::get<MergeTopKernel>(launch.kernel).ranking;
  return {ranking, launch.shape[0], launch.shape[1], ranking.k};
}

Entry* states_of(const Launch& launch, const LaunchBuffers& buffers) {
  return reinterpret_cast<Entry*>(buffers.output + offset_bytes(launch.output));
}

}  // namespace

std::size_t top_scratch_bytes(const Launch& launch, int multiprocessors) {
  const TopArguments job = top_arguments(launch, multiprocessors);
  if (job.splits == 1) return 0;
  const Merger merger(std::get<TopKernel>(launch.kernel).ranking, job.rows, job.splits, job.kept);
  return (job.rows * job.splits * job.kept + merger.scratch_entries()) * sizeof(Entry);
}

Status launch_top(const Target& target, const Launch& launch, const LaunchBuffers& buffers) {
  const auto& kernel = std::get<TopKernel>(launch.kernel);
  const HostGroupArguments inputs =
      group_arguments(launch, kernel.group, buffers, launch.shape.size() - 1);
  Entry* const states = states_of(launch, buffers);
  TopArguments job = top_arguments(launch, target.multiprocessors);
  job.lists = job.splits == 1 ? states : reinterpret_cast<Entry*>(buffers.scratch);
  const Index lists = job.rows * job.splits;
  const bool by_warps = selects(kernel.ranking);
  RETURN_IF_ERROR(target.module.launch(by_warps ? "top_select" : "top_sort",
                                       by_warps ? ceil_div(lists, kTopWarps) : lists, 1,
                                       {&job, &inputs}, target.stream));
  if (job.splits == 1) return OkStatus();
  const Merger merger(kernel.ranking, job.rows, job.splits, job.kept);
  return merger.run(target, {job.lists, job.splits, job.kept, job.splits * job.kept, job.kept},
                    job.lists + lists * job.kept, states);
}

std::size_t merge_top_scratch_bytes(const Launch& launch, int /*multiprocessors*/) {
  return merger_of_parts(launch).scratch_entries() * sizeof(Entry);
}

Status launch_merge_top(const Target& target, const Launch& launch, const LaunchBuffers& buffers) {
  const Index k = std::get<MergeTopKernel>(launch.kernel).ranking.k;
  const Layout& in = launch.inputs[0];
  const TopLists parts{reinterpret_cast<const Entry*>(buffers.inputs[0] + offset_bytes(in)),
                       launch.shape[1], k, in.strides[0] * k, in.strides[1] * k};
  return merger_of_parts(launch).run(target, parts, reinterpret_cast<Entry*>(buffers.scratch),
                                     states_of(launch, buffers));
}

}  // namespace telemat::cuda
