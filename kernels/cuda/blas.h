// Products through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "core/error.h"
#include "core/launch.h"

namespace telemat::cuda {

inline constexpr std::size_t kBlasWorkspaceBytes = std::size_t{32} << 20;

Status check(cublasStatus_t result, const char* doing);

/// Whether cuBLASLt is worth asking: not for small products, nor for most integer ones.
bool suits_blas(const Launch& launch);

/// Equal for launches that can share a BlasProduct.
std::string blas_key(const Launch& launch);

/// A product's descriptors and the algorithm chosen for it. One thread at a time may launch it,
/// because the bias's address is part of a descriptor.
class BlasProduct {
 public:
  /// Takes the heuristic's first candidate that is known to be right, without timing any. Null if
  /// there is none. The handle's device must be current. A piece of a product of floats takes the
  /// algorithm of the whole; it must start at a multiple of 256 rows, and have at least so many.
  static StatusOr<std::shared_ptr<const BlasProduct>> choose(cublasLtHandle_t handle,
                                                             const Launch& launch);

  BlasProduct() = default;
  BlasProduct(const BlasProduct&) = delete;
  BlasProduct& operator=(const BlasProduct&) = delete;
  ~BlasProduct();

  /// The in-place map that must follow `launch`, for whatever of the bias and the floor the library
  /// does not apply. Its inputs are as for `epilogue_of`.
  std::optional<Launch> remainder(const Launch& launch) const;

  /// `workspace` has kBlasWorkspaceBytes and belongs to `stream`.
  Status launch(cublasLtHandle_t handle, const Launch& launch, const LaunchBuffers& buffers,
                std::byte* workspace, cudaStream_t stream) const;

 private:
  static StatusOr<std::shared_ptr<const BlasProduct>> choose_for_whole(cublasLtHandle_t handle,
                                                                       const Launch& launch);
  Status describe(const Launch& launch);
  bool supports(cublasLtHandle_t handle, const cublasLtMatmulAlgo_t& algorithm) const;
  static StatusOr<bool> suits_pieces(cublasLtHandle_t handle, const Launch& whole,
                                     const cublasLtMatmulAlgo_t& algorithm);
  Status try_to_add_bias(cublasLtHandle_t handle);

  cublasLtMatmulDesc_t operation_ = nullptr;
  cublasLtMatrixLayout_t a_ = nullptr;
  cublasLtMatrixLayout_t b_ = nullptr;
  cublasLtMatrixLayout_t c_ = nullptr;
  cublasLtMatmulAlgo_t algorithm_{};
  bool adds_bias_ = false;
};

}  // namespace telemat::cuda
