// Move-only owners of CUDA's handles.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace telemat {

template <auto kDestroy>
struct DestroyWith {
  void operator()(auto handle) const { kDestroy(handle); }
};

template <class Handle, auto kDestroy>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyWith<kDestroy>>;

using StreamOwner = Owner<cudaStream_t, cudaStreamDestroy>;
using EventOwner = Owner<cudaEvent_t, cudaEventDestroy>;
using PoolOwner = Owner<cudaMemPool_t, cudaMemPoolDestroy>;
using BlasOwner = Owner<cublasLtHandle_t, cublasLtDestroy>;

}  // namespace telemat
