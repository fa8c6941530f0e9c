// Errors, the choice of GPU, its facts, and peer access between contexts.
#include <cstdio>

#include "tests/stand_in/machine.h"

using namespace telemat::stand_in;

cudaError_t cudaGetLastError() { return std::exchange(this_thread().last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return this_thread().last_error; }

const char* cudaGetErrorString(cudaError_t /*error*/) { return "the stand-in refused"; }

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaRuntimeGetVersion(int* version) {
  return call([&](Machine&) { *version = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&](Machine&) { *count = kGpus; });
}

cudaError_t cudaGetDevice(int* gpu) {
  return call([&](Machine&) { *gpu = this_thread().gpu; });
}

cudaError_t cudaSetDevice(int gpu) {
  return call([&](Machine&) {
    require_gpu(gpu);
    this_thread().gpu = gpu;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  return call([&](Machine&) {
    require_gpu(gpu);
    *properties = {};
    std::snprintf(properties->name, sizeof properties->name, "Stand-in %d", gpu);
    properties->uuid.bytes[0] = static_cast<char>(gpu);
    properties->major = 9;
    properties->multiProcessorCount = 132;
    properties->totalGlobalMem = kGpuBytes;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  return call([&](Machine&) {
    require_gpu(gpu);
    require(attribute == cudaDevAttrClockRate || attribute == cudaDevAttrMemoryClockRate,
            cudaErrorInvalidValue);
    *value = 2'000'000;
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int gpu) {
  return call([&](Machine&) {
    require_gpu(gpu);
    std::snprintf(text, size, "0000:%02d:00.0", gpu);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return call([](Machine& machine) { machine.violations.emplace_back("a device-wide wait"); });
}

cudaError_t cudaDeviceCanAccessPeer(int* answer, int gpu, int peer) {
  return call([&](Machine& machine) {
    require_gpu(gpu);
    require_gpu(peer);
    *answer = machine.can_reach({peer, gpu}) ? 1 : 0;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return call([&](Machine& machine) {
    ++machine.tally.access_calls;
    const Route route{peer, this_thread().gpu};
    require(flags == 0, cudaErrorInvalidValue);
    require_gpu(peer);
    require(machine.can_reach(route), cudaErrorInvalidDevice);
    require(!machine.enabled.contains(route), cudaErrorPeerAccessAlreadyEnabled);
    const std::size_t peers = std::ranges::count(machine.enabled, route.second, &Route::second);
    require(peers < machine.topology.max_peers, cudaErrorTooManyPeers);
    machine.enabled.insert(route);
  });
}
