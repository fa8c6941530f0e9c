// Pools, pinned memory and copies.
#include <cstring>

#include "tests/stand_in/machine.h"

using namespace telemat::stand_in;

namespace {

/// The whole block that starts at `address`, which is gone from now on.
Range release(Machine& machine, const void* address, bool pooled) {
  const std::optional<Range> range = machine.memory.find(address);
  if (!range || range->offset != 0 || (range->block->pool != nullptr) != pooled ||
      range->block->registered != nullptr) {
    throw Refusal{cudaErrorInvalidValue, "a free of what was not allocated that way"};
  }
  machine.memory.remove(address);
  return *range;
}

void queue_copy(Machine& machine, const CUstream_st& on, const Range& to, const Range& from,
                bool corrupts) {
  const Moment moment = machine.timeline.push(on.queue, [to, from, corrupts] {
    std::memmove(to.data(), from.data(), to.size);
    if (corrupts && to.size != 0) to.data()[to.size / 2] ^= std::byte{1};
  });
  machine.touch(from, false, moment, "a copy");
  machine.touch(to, true, moment, "a copy");
}

/// A copy needs both the context's access and the pool's.
bool copies_directly(const Machine& machine, int gpu, const Block& block) {
  return block.gpu == gpu ||
         (machine.enabled.contains({block.gpu, gpu}) && block.reachable_from(gpu));
}

/// Counts a copy between GPUs, and says whether its link will damage it.
bool cross(Machine& machine, int gpu, const Range& to, const Range& from) {
  const Route route{from.block->gpu, to.block->gpu};
  if (route.first == route.second) return false;
  const bool direct =
      copies_directly(machine, gpu, *from.block) && copies_directly(machine, gpu, *to.block);
  (direct ? machine.tally.direct_bytes : machine.tally.staged_bytes)[route] += to.size;
  return direct && machine.topology.corrupting.contains(route);
}

}  // namespace

cudaError_t cudaMemGetInfo(std::size_t* free_bytes, std::size_t* total_bytes) {
  return call([&](Machine& machine) {
    *free_bytes = kGpuBytes - machine.memory.bytes_on(this_thread().gpu);
    *total_bytes = kGpuBytes;
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return call([&](Machine& machine) {
    require(properties->allocType == cudaMemAllocationTypePinned &&
                properties->location.type == cudaMemLocationTypeDevice,
            cudaErrorInvalidValue);
    require_gpu(properties->location.id);
    *pool = machine.pools.add({properties->location.id});
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return call([&](Machine& machine) { machine.pools.remove(pool); });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr /*attribute*/,
                                    void* /*value*/) {
  return call([&](Machine& machine) { machine.pools.at(pool); });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t /*keep_bytes*/) {
  return call([&](Machine& machine) { machine.pools.at(pool); });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* list,
                                 std::size_t count) {
  return call([&](Machine& machine) {
    ++machine.tally.access_calls;
    if (count != 1) throw Refusal{cudaErrorInvalidValue, "pool access for several peers at once"};
    require(list->location.type == cudaMemLocationTypeDevice &&
                list->flags == cudaMemAccessFlagsProtReadWrite,
            cudaErrorInvalidValue);
    const int peer = list->location.id;
    require_gpu(peer);
    if (machine.can_reach({machine.pools.at(pool)->gpu, peer})) {
      pool->peers.insert(peer);
    } else if (peer != pool->gpu) {
      pool->spoiled = true;
    }
  });
}

cudaError_t cudaMallocFromPoolAsync(void** address, std::size_t size, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return call([&](Machine& machine) {
    const std::size_t queue = machine.stream(stream).queue;
    const auto from = machine.pools.at(pool);
    require(!from->spoiled && size <= kGpuBytes - machine.memory.bytes_on(from->gpu),
            cudaErrorMemoryAllocation);
    *address = nullptr;
    if (size == 0) return;
    *address = machine.memory.add({.size = size, .gpu = from->gpu, .pool = from});
    machine.touch(machine.locate(*address, size), true, machine.timeline.push(queue),
                  "an allocation");
  });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return call([&](Machine& machine) {
    const Moment moment = machine.timeline.push(machine.stream(stream).queue);
    machine.touch(release(machine, address, true), true, moment, "a free");
  });
}

cudaError_t cudaHostAlloc(void** address, std::size_t size, unsigned flags) {
  return call([&](Machine& machine) {
    const bool portable = (flags & cudaHostAllocPortable) != 0;
    *address = nullptr;
    if (size == 0) return;
    *address = machine.memory.add({.size = size, .gpu = this_thread().gpu, .portable = portable});
  });
}

cudaError_t cudaFreeHost(void* address) {
  return call([&](Machine& machine) {
    const Moment now{{}, machine.timeline.host_past()};
    machine.touch(release(machine, address, false), true, now, "a free");
  });
}

cudaError_t cudaHostRegister(void* address, std::size_t size, unsigned flags) {
  return call([&](Machine& machine) {
    require(address != nullptr && size != 0, cudaErrorInvalidValue);
    require(!machine.memory.overlaps(address, size), cudaErrorHostMemoryAlreadyRegistered);
    machine.memory.add({.size = size,
                        .gpu = this_thread().gpu,
                        .portable = (flags & cudaHostRegisterPortable) != 0,
                        .registered = static_cast<std::byte*>(address)});
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return call([&](Machine& machine) {
    const std::optional<Range> range = machine.memory.find(address);
    require(range && range->block->registered == address, cudaErrorHostMemoryNotRegistered);
    machine.touch(*range, true, {{}, machine.timeline.host_past()}, "an unregistration");
    machine.memory.remove(address);
    // Work that is still queued must not touch what the caller may now unmap.
    range->block->registered = nullptr;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&](Machine& machine) {
    require(kind == cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
    const CUstream_st on = machine.stream(stream);
    const Range target = machine.locate(to, size);
    const Range source = machine.locate(from, size);
    for (const Block* block : {target.block.get(), source.block.get()}) {
      if (block->gpu != on.gpu && !block->portable) {
        machine.violations.emplace_back("a plain copy with memory that belongs to another GPU");
      }
    }
    queue_copy(machine, on, target, source, false);
  });
}

cudaError_t cudaMemsetAsync(void* to, int /*value*/, std::size_t size, cudaStream_t stream) {
  return call([&](Machine& machine) {
    machine.locate(to, size);
    machine.launch("cudaMemsetAsync", {{}, {to}}, stream);
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_gpu, const void* from, int from_gpu,
                                std::size_t size, cudaStream_t stream) {
  return call([&](Machine& machine) {
    require_gpu(to_gpu);
    require_gpu(from_gpu);
    const CUstream_st on = machine.stream(stream);
    const Range target = machine.locate(to, size);
    const Range source = machine.locate(from, size);
    const auto lies_on = [](const Block& block, int gpu) { return block.pool && block.gpu == gpu; };
    if (!lies_on(*target.block, to_gpu) || !lies_on(*source.block, from_gpu)) {
      throw Refusal{cudaErrorInvalidValue, "a peer copy that names the wrong GPU"};
    }
    queue_copy(machine, on, target, source, cross(machine, on.gpu, target, source));
  });
}
