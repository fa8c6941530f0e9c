#include "server/device/cuda/cuda_launchable.h"

#include "kernels/cuda/dispatch.h"

namespace telemat {
namespace {

class CudaLaunchable final : public Launchable {
 public:
  CudaLaunchable(Gpu& gpu, const CudaStreams& streams, Launch launch, Tenant tenant)
      : gpu_(gpu), streams_(streams), launch_(std::move(launch)), tenant_(std::move(tenant)) {
    if (is<ProductKernel>() && cuda::suits_blas(launch_)) {
      blas_ = gpu_.blas_product(launch_, tenant_);
    } else {
      module_ = gpu_.module(launch_, tenant_);
    }
  }

  StatusOr<bool> ready() override {
    if (!module_.valid()) {
      if (!has_arrived(blas_)) return false;
      RETURN_IF_ERROR(blas_.get().status());
      if (*blas_.get() != nullptr) return true;
      module_ = gpu_.module(launch_, tenant_);
    }
    if (!has_arrived(module_)) return false;
    RETURN_IF_ERROR(module_.get().status());
    return true;
  }

  std::size_t scratch_bytes() const override {
    if (!module_.valid() || is<MapKernel>() || is<CombineKernel>()) return 0;
    return is<ReduceKernel>() ? cuda::reduce_scratch_bytes(launch_, gpu_.multiprocessors())
                              : cuda::product_scratch_bytes(launch_, gpu_.multiprocessors());
  }

  const char* method() const override {
    if (is<ProductKernel>()) return module_.valid() ? "tiled" : "cublaslt";
    return is<MapKernel>() ? "map" : "reduce";
  }

  Status run(Stream stream, const LaunchBuffers& buffers) override {
    RETURN_IF_ERROR(gpu_.make_current());
    const CudaStream& on = streams_.at(static_cast<std::size_t>(stream));
    if (!module_.valid()) {
      return (*blas_.get())
          ->launch(gpu_.blas(), launch_, buffers, on.workspace.get(), on.stream.get());
    }
    const cuda::Target target{**module_.get(), on.stream.get(), gpu_.multiprocessors()};
    if (is<MapKernel>()) return cuda::launch_map(target, launch_, buffers);
    if (is<ReduceKernel>()) return cuda::launch_reduce(target, launch_, buffers);
    if (is<CombineKernel>()) return cuda::launch_combine(target, launch_, buffers);
    const cuda::ProductTask task{launch_, buffers};
    return cuda::launch_products(target, {&task, 1});
  }

 private:
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(launch_.kernel);
  }

  Gpu& gpu_;
  const CudaStreams& streams_;
  Launch launch_;
  Tenant tenant_;
  Eventual<Gpu::BlasRef> blas_;
  Eventual<Gpu::ModuleRef> module_;  ///< Valid once it is known that our own kernel will run.
};

}  // namespace

std::unique_ptr<Launchable> make_launchable(Gpu& gpu, const CudaStreams& streams,
                                            const Launch& launch, const Tenant& tenant) {
  return std::make_unique<CudaLaunchable>(gpu, streams, launch, tenant);
}

}  // namespace telemat
