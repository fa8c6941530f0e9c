#include "kernels/cpu/kernels.h"

#include <algorithm>
#include <cstring>

#include "core/shape.h"
#include "kernels/cpu/combine.h"
#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/reduce.h"

namespace telemat::cpu {
namespace {

void run_map(const Launch& launch, const Group& group, const LaunchBuffers& buffers) {
  Interpreter interpreter(launch, group, buffers, {0, launch.shape.size()});
  const auto size = static_cast<std::int64_t>(size_of(group.dtype()));
  const std::int64_t elements = element_count(launch.shape);
  std::byte* out = buffers.output + offset_bytes(launch.output);
  for (std::int64_t first = 0; first < elements; first += kBlock) {
    const std::int64_t count = std::min(kBlock, elements - first);
    std::memcpy(out + first * size, interpreter.evaluate(first, count), count * size);
  }
}

}  // namespace

std::size_t scratch_bytes(const Launch& launch) {
  return std::visit(Overloaded{[&](const ProductKernel&) { return product_scratch_bytes(launch); },
                               [](const CombineKernel&) { return std::size_t{0}; },
                               [](const auto& k) { return Interpreter::scratch_bytes(k.group); }},
                    launch.kernel);
}

const char* method(const Launch& launch) {
  return std::visit(
      Overloaded{[](const MapKernel&) { return "map"; },
                 [](const ReduceKernel&) { return "reduce"; },
                 [](const CombineKernel&) { return "reduce"; },
                 [&](const ProductKernel&) { return uses_blas(launch) ? "blas" : "tiled"; }},
      launch.kernel);
}

void run(const Launch& launch, const LaunchBuffers& buffers) {
  std::visit(
      Overloaded{[&](const MapKernel& map) { run_map(launch, map.group, buffers); },
                 [&](const ReduceKernel& reduce) { run_reduce(launch, reduce, buffers); },
                 [&](const CombineKernel& combine) { run_combine(launch, combine, buffers); },
                 [&](const ProductKernel&) { run_product(launch, buffers); }},
      launch.kernel);
}

}  // namespace telemat::cpu
