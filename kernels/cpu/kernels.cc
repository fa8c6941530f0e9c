#include "kernels/cpu/kernels.h"

#include "kernels/cpu/combine.h"
#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/map.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/reduce.h"
#include "kernels/cpu/segment.h"
#include "kernels/cpu/top.h"

namespace telemat::cpu {

std::size_t scratch_bytes(const Launch& launch) {
  return std::visit(
      Overloaded{[&](const ProductKernel&) { return product_scratch_bytes(launch); },
                 [&](const SegmentKernel& sum) { return segment_scratch_bytes(launch, sum); },
                 [](const CombineKernel&) { return std::size_t{0}; },
                 [](const MergeTopKernel&) { return std::size_t{0}; },
                 [](const auto& kernel) { return Interpreter::scratch_bytes(kernel.group); }},
      launch.kernel);
}

const char* method(const Launch& launch) {
  return std::visit(
      Overloaded{
          [](const MapKernel&) { return "map"; }, [](const ReduceKernel&) { return "reduce"; },
          [](const CombineKernel&) { return "reduce"; }, [](const TopKernel&) { return "topk"; },
          [](const MergeTopKernel&) { return "topk"; },
          [](const SegmentKernel&) { return "segment_sum"; },
          [&](const ProductKernel&) { return uses_blas(launch) ? "blas" : "tiled"; }},
      launch.kernel);
}

void run(const Launch& launch, const LaunchBuffers& buffers) {
  std::visit(
      Overloaded{[&](const MapKernel& map) { run_map(launch, map, buffers); },
                 [&](const ReduceKernel& reduce) { run_reduce(launch, reduce, buffers); },
                 [&](const CombineKernel& combine) { run_combine(launch, combine, buffers); },
                 [&](const TopKernel& top) { run_top(launch, top, buffers); },
                 [&](const MergeTopKernel& merge) { run_merge_top(launch, merge, buffers); },
                 [&](const SegmentKernel& sum) { run_segment(launch, sum, buffers); },
                 [&](const ProductKernel&) { run_product(launch, buffers); }},
      launch.kernel);
}

}  // namespace telemat::cpu
