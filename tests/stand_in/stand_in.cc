#include "tests/stand_in/stand_in.h"

#include <gtest/gtest.h>

#include "tests/stand_in/machine.h"

namespace telemat::stand_in {

StandIn::StandIn(Topology topology) { switch_on(std::move(topology)); }

// NOLINTNEXTLINE(bugprone-exception-escape): only if the stand-in is off, and it is on here.
StandIn::~StandIn() {
  for (const std::string& text : take_violations()) ADD_FAILURE() << "misused CUDA: " << text;
  for (const std::string& text : leaks()) ADD_FAILURE() << "leaked " << text;
  switch_off();
}

std::vector<std::string> StandIn::take_violations() {
  return std::exchange(Locked()->violations, {});
}

std::vector<std::string> StandIn::leaks() const {
  const Locked machine;
  const std::map<std::string, std::size_t> live{
      {"blocks", machine->memory.size()},
      {"pools", machine->pools.size()},
      {"streams", machine->streams.size()},
      {"events", machine->events.size()},
      {"libraries", machine->libraries.size()},
      {"cuBLASLt handles", machine->blas_handles.size()},
      {"cuBLASLt descriptors", machine->blas_operations.size() + machine->blas_layouts.size()}};
  std::vector<std::string> found;
  for (const auto& [kind, count] : live) {
    if (count != 0) found.push_back(kind + ": " + std::to_string(count));
  }
  return found;
}

Tally StandIn::tally() const { return Locked()->tally; }

int StandIn::gpu_of(const void* address) const { return Locked()->locate(address, 1).block->gpu; }

cudaMemPool_t StandIn::pool_of(const void* address) const {
  return Locked()->locate(address, 1).block->pool.get();
}

std::size_t StandIn::streams_on(int gpu) const {
  return Locked()->streams.count_if([&](const CUstream_st& stream) { return stream.gpu == gpu; });
}

}  // namespace telemat::stand_in
