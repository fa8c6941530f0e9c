#include <bit>
#include <utility>
#include <vector>

#include "core/shape.h"
#include "kernels/cuda/device/segment_arguments.cuh"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/group_arguments.h"

namespace telemat::cuda {
namespace {

Index segments_of(const Launch& launch) { return std::get<SegmentKernel>(launch.kernel).segments; }

/// Even one segment takes a pass, which drops the rows that are out of range.
int passes_of(const Launch& launch) {
  const auto greatest = static_cast<std::uint64_t>(segments_of(launch) - 1);
  return static_cast<int>(ceil_div(std::bit_width(greatest | 1), kDigitBits));
}

/// Where each array starts in the scratch, in bytes. Only the device knows how many rows are in
/// range, so there is room for all.
struct Scratch {
  struct Carries {
    Index sums, order;
  };

  explicit Scratch(const Launch& launch) : tiles(ceil_div(launch.shape[0], kSortTile)) {
    const Index rows = launch.shape[0];
    const DType dtype = launch.inputs[0].dtype;
    const std::size_t sum_bytes = is_float(dtype) && dtype != DType::kFloat64 ? 4 : 8;
    kept_rows = reserve(1, sizeof(unsigned));
    digit_counts = reserve(kDigits, sizeof(unsigned));
    tile_counts = reserve(kDigits * tiles, sizeof(unsigned));
    sorted = reserve(rows, sizeof(LabelledRow));
    spare = reserve(passes_of(launch) > 1 ? rows : 0, sizeof(LabelledRow));
    for (Index count = rows; count > kRunRows;) {
      count = carries_of(count);
      levels.push_back(
          {reserve(count * launch.shape[1], sum_bytes), reserve(count, sizeof(LabelledRow))});
    }
  }

  Index tiles;
  Index kept_rows = 0, digit_counts = 0, tile_counts = 0, sorted = 0, spare = 0;
  std::vector<Carries> levels;  ///< What each level but the last writes.
  Index size_bytes = 0;

 private:
  Index reserve(Index count, std::size_t element_bytes) {
    return std::exchange(size_bytes,
                         size_bytes + round_up(count * element_bytes, kBufferAlignment));
  }
};

template <class T>
T* array_at(const LaunchBuffers& buffers, Index start_bytes) {
  return reinterpret_cast<T*>(buffers.scratch + start_bytes);
}

Status sort_rows(const Target& target, const Launch& launch, const LaunchBuffers& buffers,
                 const Scratch& scratch) {
  const Layout& labels = launch.inputs[1];
  SortArguments job{
      .labels = buffers.inputs[1] + offset_bytes(labels),
      .label_stride = labels.strides[0],
      .segments = segments_of(launch),
      .tile_counts = array_at<unsigned>(buffers, scratch.tile_counts),
      .digit_counts = array_at<unsigned>(buffers, scratch.digit_counts),
      .kept_rows = array_at<unsigned>(buffers, scratch.kept_rows),
      .rows = static_cast<unsigned>(launch.shape[0]),
      .tiles = static_cast<unsigned>(scratch.tiles),
  };
  for (int left = passes_of(launch); left > 0; --left) {
    job.from = job.to;
    job.to = array_at<LabelledRow>(buffers, left % 2 == 1 ? scratch.sorted : scratch.spare);
    RETURN_IF_ERROR(target.module.launch("segment_count", job.tiles, 1, {&job}, target.stream));
    RETURN_IF_ERROR(target.module.launch("segment_scan", kDigits, 1, {&job}, target.stream));
    RETURN_IF_ERROR(target.module.launch("segment_scatter", job.tiles, 1, {&job}, target.stream));
    job.shift += kDigitBits;
  }
  return OkStatus();
}

Status sum_rows(const Target& target, const Launch& launch, const LaunchBuffers& buffers,
                const Scratch& scratch) {
  const Layout& in = launch.inputs[0];
  const int lanes = segment_lanes(static_cast<int>(size_of(in.dtype)));
  const bool packed = packs_along(launch, in, 1, lanes) && launch.output.offset % lanes == 0;
  SegmentArguments job{
      .data = buffers.inputs[0] + offset_bytes(in),
      .row_stride = in.strides[0],
      .column_stride = in.strides[1],
      .columns = launch.shape[1],
      .order = array_at<LabelledRow>(buffers, scratch.sorted),
      .kept_rows = array_at<unsigned>(buffers, scratch.kept_rows),
      .out = buffers.output + offset_bytes(launch.output),
  };
  const char* kernel = packed ? "segment_packed_rows" : "segment_rows";
  Index team = packed ? job.columns / lanes : job.columns;
  Index rows = launch.shape[0];
  const auto sum_level = [&](void* carries, LabelledRow* carry_order) {
    job.carries = carries;
    job.carry_order = carry_order;
    const Index blocks = ceil_div(ceil_div(rows, kRunRows) * team, kThreads);
    return target.module.launch(kernel, blocks, 1, {&job}, target.stream);
  };
  for (const Scratch::Carries& carries : scratch.levels) {
    RETURN_IF_ERROR(
        sum_level(buffers.scratch + carries.sums, array_at<LabelledRow>(buffers, carries.order)));
    // The carries are few, so they gain more from a thread for each column than from packs.
    kernel = "segment_carries";
    team = job.columns;
    rows = carries_of(rows);
    job.data = job.carries;
    job.row_stride = job.columns;
    job.column_stride = 1;
    job.order = job.carry_order;
    ++job.level;
  }
  return sum_level(nullptr, nullptr);
}

}  // namespace

std::size_t segment_scratch_bytes(const Launch& launch, int /*multiprocessors*/) {
  return Scratch(launch).size_bytes;
}

Status launch_segments(const Target& target, const Launch& launch, const LaunchBuffers& buffers) {
  // No thread writes a segment that has no rows.
  const Index out_bytes = segments_of(launch) * launch.shape[1] * launch.output.element_bytes();
  RETURN_IF_ERROR(check(
      cudaMemsetAsync(buffers.output + offset_bytes(launch.output), 0, out_bytes, target.stream),
      "clearing the sums of segments"));
  const Scratch scratch(launch);
  RETURN_IF_ERROR(sort_rows(target, launch, buffers, scratch));
  return sum_rows(target, launch, buffers, scratch);
}

}  // namespace telemat::cuda
