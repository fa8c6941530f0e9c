#include <algorithm>

#include "core/limbs.h"
#include "core/shape.h"
#include "kernels/cuda/device/limb_arguments.cuh"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/errors.h"

namespace telemat::cuda {
namespace {

static_assert(kBrickSides == LimbGeometry::kBandSides &&
              kBrickRowBytes == LimbGeometry::kChunkBytes &&
              kClusterBlocks == LimbGeometry::kTaskBands);
static_assert(kLimbMethods[kSgemmMark] == std::string_view("sgemm") &&
              kLimbMethods[kBFloat16Mark] == std::string_view("bfloat16x3") &&
              kLimbMethods[kFloat16Mark] == std::string_view("float16x2") &&
              kLimbMethods[kInt8Mark] == std::string_view("int8x1"));

/// A block takes tasks up to about this much of k in all. It then fetches the next while it stores
/// the last, and still ends soon enough for an urgent kernel to have its place.
constexpr Index kDepthOfABlock = 4096;

LimbProblem limb_problem_of(const Launch& launch, const LaunchBuffers& buffers,
                            const LimbGeometry& geometry) {
  const auto at = [&]<class T>(T*& pointer, std::size_t offset) {
    pointer = reinterpret_cast<T*>(buffers.scratch + offset);
  };
  const auto describe = [&](LimbOperand& to, const LimbGeometry::Operand& from) {
    at(to.bricks, from.bricks_offset);
    at(to.scales, from.scales_offset);
    at(to.peaks, from.peaks_offset);
    to.copies = from.copies;
    to.bands = from.bands;
    to.cuts = from.copies * from.bands * geometry.chunks * kBrickSides * geometry.chunk_depth *
              size_of(launch.output.dtype) / kCutBytes;
  };
  LimbProblem problem{};
  Problem& p = problem.p = problem_of(launch);
  set_addresses(p, launch, buffers);
  p.span = geometry.span_chunks * geometry.chunk_depth;
  p.splits = static_cast<int>(geometry.splits);
  at(p.partials, geometry.partials_offset);
  describe(problem.a, geometry.operands[0]);
  describe(problem.b, geometry.operands[1]);
  at(problem.tally, 0);
  at(problem.refused, geometry.refused_offset);
  problem.marks = reinterpret_cast<unsigned char*>(buffers.marks);
  problem.chunks = geometry.chunks;
  problem.tasks = geometry.tasks;
  return problem;
}

}  // namespace

std::size_t limb_scratch_bytes(const Launch& launch, int /*multiprocessors*/) {
  return LimbGeometry(launch).scratch_bytes;
}

const char* limb_method(const Launch& launch) {
  const int limbs = limb_count(launch);
  if (!is_float(launch.output.dtype)) return kLimbMethods.at(kInt8Mark + limbs - 1);
  return kLimbMethods.at(limbs == 3 ? kBFloat16Mark : kFloat16Mark);
}

Status launch_limb_product(const Target& target, const Launch& launch,
                           const LaunchBuffers& buffers) {
  const LimbGeometry geometry(launch);
  const LimbProblem problem = limb_problem_of(launch, buffers, geometry);
  const Problem& p = problem.p;
  const auto run = [&](const char* kernel, Index blocks, BlockSize size = {}) {
    return target.module.launch(kernel, blocks, 1, {&problem}, target.stream, size);
  };
  RETURN_IF_ERROR(check(cudaMemsetAsync(buffers.scratch, 0, geometry.refused_offset, target.stream),
                        "clearing a product's tally"));
  RETURN_IF_ERROR(run("limb_cut", Index{problem.a.cuts} + problem.b.cuts));

  const Index each = std::max<Index>(kDepthOfABlock / p.span, 1);
  const Index clusters = std::min<Index>(
      geometry.tasks,
      round_up(ceil_div(geometry.tasks, each), target.multiprocessors / kClusterBlocks));
  RETURN_IF_ERROR(run("limb_product", clusters * kClusterBlocks, {kLimbThreads, kLimbSharedBytes}));
  if (geometry.floats) {
    RETURN_IF_ERROR(run("limb_sgemm", std::min<Index>(geometry.tasks * kClusterBlocks,
                                                      Index{2} * target.multiprocessors)));
  }
  if (p.splits == 1) return OkStatus();
  const ProblemList list{{p}};
  return target.module.launch("product_partials", ceil_div(p.batches * p.m * p.n, kThreads), 1,
                              {&list}, target.stream);
}

}  // namespace telemat::cuda
