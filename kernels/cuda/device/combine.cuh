// Merges the states of a reduction's parts, into its result or into one state. The generated code
// defines Reducer and Out before this file.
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
  if (job.finish) {
    static_cast<Stored<Out>*>(job.out)[output] = cast<Out>(Reducer::finish(state, job.divisor));
  } else {
    PartState<Reducer> merged = leader;
    merged.state = state;
    static_cast<PartState<Reducer>*>(job.out)[output] = merged;
  }
}

}  // namespace telemat::cuda
