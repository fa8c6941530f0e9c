#include "tests/stand_in/machine.h"

namespace telemat::stand_in {
namespace {

std::mutex machine_mutex;
std::optional<Machine> running;

}  // namespace

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void switch_on(Topology topology) {
  const std::lock_guard lock(machine_mutex);
  running.emplace(Machine{std::move(topology)});
  this_thread() = {};
}

void switch_off() {
  const std::lock_guard lock(machine_mutex);
  running.reset();
}

Locked::Locked() : lock_(machine_mutex), machine_(running.value()) {}

cudaError_t call(const std::function<void(Machine&)>& body) {
  const Locked machine;
  try {
    body(*machine);
    return cudaSuccess;
  } catch (const Refusal& refusal) {
    if (refusal.code == cudaErrorNotReady) return refusal.code;  // An answer, and not an error.
    if (!refusal.violation.empty()) machine->violations.push_back(refusal.violation);
    machine->tally.errors.push_back(refusal.code);
    return this_thread().last_error = refusal.code;
  }
}

bool Machine::can_reach(Route route) const {
  return route.first != route.second && !topology.missing.contains(route);
}

CUstream_st Machine::stream(cudaStream_t handle) const {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA's macros.
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    throw Refusal{cudaErrorInvalidResourceHandle, "work on a default stream"};
  }
  return *streams.at(handle);
}

Range Machine::locate(const void* address, std::size_t size) const {
  const std::optional<Range> rest = memory.find(address);
  if (!rest) throw Refusal{cudaErrorInvalidValue, "an address outside device and pinned memory"};
  if (size > rest->size) throw Refusal{cudaErrorInvalidValue, "a range past the end of its block"};
  return {rest->block, rest->offset, size};
}

void Machine::touch(const Range& range, bool writes, const Moment& moment,
                    const std::string& doing) {
  const Use use{range.offset, range.size, writes, moment.point};
  if (range.block->races(use, moment.past)) {
    violations.push_back(doing + " that is not ordered after an earlier use of its memory");
  }
  range.block->uses.push_back(use);
}

void Machine::launch(const std::string& name, const Operands& operands, cudaStream_t handle) {
  const CUstream_st on = stream(handle);
  require(on.gpu == this_thread().gpu, cudaErrorInvalidResourceHandle);
  tally.launches.emplace_back(name, on.gpu);
  const Moment moment = timeline.push(on.queue);
  const auto use = [&](const void* address, bool writes) {
    std::optional<Range> range = memory.find(address);
    if (range && range->block->reachable_from(on.gpu)) {
      if (range->block->pool == nullptr) range->size = 1;
      touch(*range, writes, moment, "a launch");
    } else {
      violations.push_back("a launch on memory that its GPU cannot reach");
      timeline.push(on.queue, [this] { fault = cudaErrorIllegalAddress; });
    }
  };
  for (const void* address : operands.read) use(address, false);
  for (const void* address : operands.written) use(address, true);
}

}  // namespace telemat::stand_in
