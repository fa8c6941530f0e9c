#include "kernels/cuda/errors.h"

#include <algorithm>
#include <array>

namespace telemat::cuda {

Status check(cudaError_t result, const char* doing) {
  if (result == cudaSuccess) return OkStatus();
  cudaGetLastError();
  constexpr std::array kPoisonous{214, 220, 226, 700, 702, 710, 714, 715,
                                  716, 717, 718, 719, 721, 810, 911, 999};
  const Reason* why = &reason::kInternalError;
  if (result == cudaErrorMemoryAllocation) why = &reason::kOutOfMemory;
  if (std::ranges::count(kPoisonous, static_cast<int>(result)) != 0) why = &reason::kDeviceFault;
  return error(*why, "CUDA failed while ", doing, ": ", cudaGetErrorString(result), " (",
               static_cast<int>(result), ")");
}

}  // namespace telemat::cuda
