#include "kernels/cpu/map.h"

#include <algorithm>

#include "core/shape.h"
#include "kernels/cpu/elements.h"
#include "kernels/cpu/interpreter.h"

namespace telemat::cpu {

void run_map(const Launch& launch, const MapKernel& kernel, const LaunchBuffers& buffers) {
  Interpreter interpreter(launch, kernel.group, buffers, {0, launch.shape.size()});
  const Layout& out = launch.output;
  const std::int64_t elements = element_count(launch.shape);
  for (std::int64_t first = 0; first < elements; first += kBlock) {
    const std::int64_t count = std::min(kBlock, elements - first);
    const std::byte* results = interpreter.evaluate(first, count);
    for_each_run(launch.shape, out.strides, first, count, [&](const Run& run) {
      scatter(out.dtype, element_at(results, out.dtype, run.place),
              element_at(buffers.output, out.dtype, out.offset + run.offset), run.stride,
              run.count);
    });
  }
}

}  // namespace telemat::cpu
