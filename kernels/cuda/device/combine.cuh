// Finishes a reduction from the states of its parts. The generated code defines Reducer and Out
// before this file.
#pragma once

#include "parts.cuh"

namespace telemat::cuda {

extern "C" __global__ void __launch_bounds__(kThreads)
    combine(const __grid_constant__ CombineArguments job) {
  const Index output = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (output >= job.outputs) return;
  const auto* parts =
      static_cast<const PartState<Reducer>*>(job.states) + output * job.output_stride;
  const PartState<Reducer> leader = parts[0];
  Reducer::State state = leader.state;
  for (int part = 1; part < job.parts; ++part) {
    state = Reducer::merge(state, parts[part * job.part_stride].after(leader));
  }
  static_cast<Stored<Out>*>(job.out)[output] = cast<Out>(Reducer::finish(state, job.divisor));
}

}  // namespace telemat::cuda
