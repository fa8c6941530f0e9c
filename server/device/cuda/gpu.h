#pragma once

#include <atomic>
#include <memory>

#include "kernels/cuda/blas.h"
#include "kernels/cuda/module.h"
#include "server/device/background_cache.h"
#include "server/device/cuda/cubins.h"
#include "server/device/cuda/cuda_backend.h"
#include "server/device/cuda/nvml.h"
#include "server/device/cuda/owners.h"

namespace telemat {

/// What the logical devices on one GPU share: its facts, kernels and cuBLASLt handle. One thread
/// at a time may use it, except for `describe`.
class Gpu {
 public:
  using ModuleRef = std::shared_ptr<const cuda::Module>;
  using BlasRef = std::shared_ptr<const cuda::BlasProduct>;

  /// Leaves the GPU current on this thread.
  static StatusOr<std::shared_ptr<Gpu>> open(int ordinal, const CudaOptions& options,
                                             std::shared_ptr<Cubins> cubins);

  Gpu(int ordinal, int architecture, DeviceStatus facts, BlasOwner blas, const CudaOptions& options,
      std::shared_ptr<Cubins> cubins);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  /// Its cuBLASLt handle must be destroyed while it is current.
  ~Gpu() { make_current().IgnoreError(); }

  int ordinal() const { return ordinal_; }
  int multiprocessors() const { return static_cast<int>(facts_.multiprocessors); }
  const Rates& rates() const { return rates_; }
  cublasLtHandle_t blas() const { return blas_.get(); }
  DeviceStatus describe() const;

  Status make_current() const;

  Eventual<ModuleRef> module(const Launch& launch, const Sender& sender);
  Eventual<BlasRef> blas_product(const Launch& launch, const Sender& sender);

 private:
  StatusOr<ModuleRef> build(const std::string& source);

  int ordinal_;
  int architecture_;
  DeviceStatus facts_;
  Rates rates_;
  Nvml nvml_;
  BlasOwner blas_;
  std::shared_ptr<Cubins> cubins_;
  std::atomic<std::uint64_t> built_kernels_ = 0;
  BackgroundCache<ModuleRef> modules_;
  BackgroundCache<BlasRef> products_;
};

}  // namespace telemat
