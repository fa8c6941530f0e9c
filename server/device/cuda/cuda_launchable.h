#pragma once

#include <array>
#include <memory>

#include "server/device/cuda/gpu.h"

namespace telemat {

struct CudaStream {
  StreamOwner stream;
  Buffer workspace;  ///< cuBLASLt's, on a compute stream.
};

using CudaStreams = std::array<CudaStream, kStreamCount>;

/// A product goes to cuBLASLt if that has a sound algorithm for it, and all else to our kernels.
std::unique_ptr<Launchable> make_launchable(Gpu& gpu, const CudaStreams& streams,
                                            const Launch& launch, const Sender& sender);

}  // namespace telemat
