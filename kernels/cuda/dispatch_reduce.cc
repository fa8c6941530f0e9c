#include <algorithm>
#include <array>
#include <bit>

#include "core/shape.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/group_arguments.h"
#include "kernels/cuda/source.h"

namespace telemat::cuda {
namespace {

constexpr Index kFewestRounds = 4;  // A split is worth its partial only after these.
constexpr Index kMostRounds = 256;  // Bounds the sequential part of a sum.
constexpr Index kMostSplits = 65535;
constexpr int kWarpBits = 5;

/// `blocks` is how many to aim at for each multiprocessor. Packed columns are fastest as one
/// wave, which leaves the fewest partials; the others need many small blocks to even out.
struct WalkTuning {
  const char* kernel;
  Index blocks;
};

constexpr auto kTunings = std::to_array<WalkTuning>({
    {"reduce_rows", 32},
    {"reduce_short_rows", 32},
    {"reduce_columns", 4},
    {"reduce_singles", 64},
    {"reduce_short_singles", 32},
    {"reduce_nested", 32},
    {"reduce_nested_rows", 32},
});

const WalkTuning& tuning_of(Walk walk) { return kTunings.at(static_cast<std::size_t>(walk)); }

int floor_log2(Index x) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(std::max<Index>(x, 1)))) - 1;
}

int ceil_log2(Index x) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(x - 1)));
}

/// A team of `bits` bits whose members are far apart, so that neighbours take neighbouring outputs.
Team spread_team(int bits) { return {bits == 0 ? 0 : kThreadBits - bits, bits}; }

bool is_part(const Launch& launch) {
  return std::get<ReduceKernel>(launch.kernel).part.has_value();
}

Access access_for(Walk walk, const Launch& launch) {
  return access_of(walk, widest_bytes(std::get<ReduceKernel>(launch.kernel).group),
                   static_cast<int>(launch.inputs.size()));
}

struct Geometry {
  Geometry(const Launch& launch, int multiprocessors);

  Walk walk = Walk::kNested;
  Team team{};
  Index outputs = 1;
  Index length = 1;
  Index tiles = 1;
  Index splits = 1;
  Index span = 1;

 private:
  void choose(const Launch& launch, std::size_t kept);
};

void Geometry::choose(const Launch& launch, std::size_t kept) {
  const std::size_t rank = launch.shape.size();
  const auto packs = [&](std::size_t axis, int lanes) {
    return launch.shape[axis] % lanes == 0 &&
           std::ranges::all_of(launch.inputs, [&](const Layout& in) {
             return (launch.inputs.size() > 1 && in.strides[axis] == 0) ||
                    packs_along(launch, in, axis, lanes);
           });
  };
  const Layout* lead = leading_input(launch);
  const bool columns =
      kept > 0 && (kept == rank || (lead != nullptr && is_closer(*lead, kept - 1, rank - 1)));
  const Access rows = access_for(Walk::kRows, launch);

  if (rank > kept + 1) {
    walk = !columns && packs(rank - 1, rows.along) ? Walk::kNestedRows : Walk::kNested;
  } else if (columns) {
    const int lanes = access_for(Walk::kColumns, launch).across;
    if (packs(kept - 1, lanes) &&
        (is_part(launch) || packs_along(launch, launch.output, kept - 1, lanes))) {
      walk = Walk::kColumns;
    } else {
      walk = length < 32 ? Walk::kShortSingles : Walk::kSingles;
    }
  } else if (rank > 0 && packs(rank - 1, rows.along)) {
    walk = length < Index{rows.along} * rows.unroll ? Walk::kShortRows : Walk::kRows;
  } else {
    walk = length < 256 ? Walk::kShortSingles : Walk::kSingles;
  }

  const Access access = access_for(walk, launch);
  const int useful_bits = floor_log2(length / (Index{access.along} * access.unroll));
  if (walk == Walk::kShortRows || (columns && walk == Walk::kShortSingles)) {
    team = {};
  } else if (columns) {
    // Unaligned rows waste a sector at each end of a block's run, so theirs is made longer.
    const int run_bits = std::min(ceil_log2(ceil_div(outputs, access.across)),
                                  access.across > 1 ? kWarpBits : kWarpBits + 2);
    team = spread_team(std::min(useful_bits, kThreadBits - run_bits));
  } else {
    // Merging across warps pays only when each thread has several rounds to do.
    team = {0, std::min({useful_bits, std::max(useful_bits - 2, kWarpBits), kThreadBits})};
  }
}

Geometry::Geometry(const Launch& launch, int multiprocessors) {
  const auto& kernel = std::get<ReduceKernel>(launch.kernel);
  for (std::size_t axis = 0; axis < launch.shape.size(); ++axis) {
    (axis < kernel.kept_axes ? outputs : length) *= launch.shape[axis];
  }
  choose(launch, kernel.kept_axes);

  const Access access = access_for(walk, launch);
  tiles = ceil_div(outputs, Index{kThreads >> team.bits} * access.across * access.outputs);
  const Index round = (Index{access.along} * access.unroll) << team.bits;
  const Index rounds = ceil_div(length, round);
  const Index to_fill =
      std::min<Index>(multiprocessors * tuning_of(walk).blocks / tiles, rounds / kFewestRounds);
  const Index wanted =
      std::min(std::max<Index>(to_fill, ceil_div(rounds, kMostRounds)), kMostSplits);
  span = ceil_div(rounds, wanted) * round;
  splits = ceil_div(length, span);
}

}  // namespace

std::size_t reduce_scratch_bytes(const Launch& launch, int multiprocessors) {
  const Geometry geometry(launch, multiprocessors);
  if (geometry.splits == 1 && !is_part(launch)) return 0;
  return geometry.splits * geometry.outputs * kMaxStateBytes;
}

Status launch_reduce(const Target& target, const Launch& launch, const LaunchBuffers& buffers) {
  const auto& kernel = std::get<ReduceKernel>(launch.kernel);
  const Geometry geometry(launch, target.multiprocessors);
  const HostGroupArguments inputs =
      group_arguments(launch, kernel.group, buffers, kernel.kept_axes);
  ReduceArguments job{
      .out = buffers.output + offset_bytes(launch.output),
      .partials = geometry.splits > 1 || kernel.part ? buffers.scratch : nullptr,
      .outputs = geometry.outputs,
      .length = geometry.length,
      .span = geometry.span,
      .divisor = static_cast<double>(std::max<Index>(geometry.length - kernel.ddof, 0)),
      .splits = static_cast<int>(geometry.splits),
      .kept_rank = std::max(static_cast<int>(kernel.kept_axes), 1),
      .team = geometry.team,
  };
  RETURN_IF_ERROR(target.module.launch(tuning_of(geometry.walk).kernel, geometry.tiles,
                                       geometry.splits, {&job, &inputs}, target.stream));
  if (job.partials == nullptr) return OkStatus();
  job.team = spread_team(std::min(floor_log2(geometry.splits / 4), kThreadBits));
  const Index blocks = ceil_div(job.outputs, kThreads >> job.team.bits);
  if (!kernel.part)
    return target.module.launch("reduce_partials", blocks, 1, {&job}, target.stream);
  PartArguments part{kernel.part->offset, static_cast<int>(kernel.part->lengths.size()), {}, {}};
  std::ranges::copy(kernel.part->lengths, part.lengths);
  std::ranges::copy(kernel.part->strides, part.strides);
  return target.module.launch("reduce_part", blocks, 1, {&job, &part, &inputs}, target.stream);
}

Status launch_combine(const Target& target, const Launch& launch, const LaunchBuffers& buffers) {
  const auto& kernel = std::get<CombineKernel>(launch.kernel);
  const Layout& states = launch.inputs[0];
  const CombineArguments job{
      .out = buffers.output + offset_bytes(launch.output),
      .states = buffers.inputs[0] + offset_bytes(states),
      .outputs = launch.shape[0],
      .output_stride = states.strides[0],
      .part_stride = states.strides[1],
      .divisor = kernel.divisor,
      .parts = static_cast<int>(launch.shape[1]),
      .finish = kernel.finish,
  };
  return target.module.launch("combine", ceil_div(job.outputs, kThreads), 1, {&job}, target.stream);
}

}  // namespace telemat::cuda
