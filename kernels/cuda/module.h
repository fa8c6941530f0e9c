#pragma once

#include <cuda_runtime_api.h>

#include <initializer_list>
#include <map>
#include <memory>
#include <string>

#include "core/error.h"
#include "kernels/cuda/device/arguments.cuh"

namespace telemat::cuda {

struct BlockSize {
  unsigned threads = kThreads;
  int shared_bytes = 0;  ///< Beyond what the kernel declares.
};

/// The kernels of one cubin, loaded on the current device. It must outlive their launches.
class Module {
 public:
  static StatusOr<std::shared_ptr<const Module>> load(std::string cubin);

  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// Launches a grid of blocks. Each argument points at one parameter.
  Status launch(std::string_view kernel, Index columns, Index rows,
                std::initializer_list<const void*> arguments, cudaStream_t stream,
                BlockSize block = {}) const;

 private:
  std::string cubin_;
  cudaLibrary_t library_ = nullptr;
  std::map<std::string, cudaKernel_t, std::less<>> kernels_;
};

}  // namespace telemat::cuda
