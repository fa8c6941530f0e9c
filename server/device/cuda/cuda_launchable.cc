#include "server/device/cuda/cuda_launchable.h"

#include "core/limbs.h"
#include "kernels/cuda/dispatch.h"

namespace telemat {
namespace {

std::size_t no_scratch(const Launch&, int) { return 0; }

Status launch_product(const cuda::Target& target, const Launch& launch,
                      const LaunchBuffers& buffers) {
  const cuda::ProductTask task{launch, buffers};
  return cuda::launch_products(target, {&task, 1});
}

struct OwnKernel {
  const char* method;
  std::size_t (*scratch_bytes)(const Launch&, int multiprocessors);
  Status (*launch)(const cuda::Target&, const Launch&, const LaunchBuffers&);
};

/// By the index of a Kernel.
constexpr auto kOwnKernels = std::to_array<OwnKernel>({
    {"map", no_scratch, cuda::launch_map},
    {"reduce", cuda::reduce_scratch_bytes, cuda::launch_reduce},
    {"reduce", no_scratch, cuda::launch_combine},
    {"tiled", cuda::product_scratch_bytes, launch_product},
    {"topk", cuda::top_scratch_bytes, cuda::launch_top},
    {"topk", cuda::merge_top_scratch_bytes, cuda::launch_merge_top},
    {"segment_sum", cuda::segment_scratch_bytes, cuda::launch_segments},
});
static_assert(kOwnKernels.size() == std::variant_size_v<Kernel>);

OwnKernel own_kernel(const Launch& launch) {
  if (!uses_limbs(launch)) return kOwnKernels.at(launch.kernel.index());
  return {cuda::limb_method(launch), cuda::limb_scratch_bytes, cuda::launch_limb_product};
}

class CudaLaunchable final : public Launchable {
 public:
  CudaLaunchable(Gpu& gpu, const CudaStreams& streams, Launch launch, Sender sender)
      : gpu_(gpu),
        streams_(streams),
        launch_(std::move(launch)),
        sender_(std::move(sender)),
        uses_blas_(std::holds_alternative<ProductKernel>(launch_.kernel) && !uses_limbs(launch_) &&
                   cuda::suits_blas(launch_)) {
    if (uses_blas_) {
      blas_ = gpu_.blas_product(launch_, sender_);
    } else {
      module_ = gpu_.module(launch_, sender_);
    }
  }

  StatusOr<bool> ready() override {
    if (!module_.valid()) {
      if (!has_arrived(blas_)) return false;
      RETURN_IF_ERROR(blas_.get().status());
      uses_blas_ = *blas_.get() != nullptr;
      if (uses_blas_) {
        remainder_ = (*blas_.get())->remainder(launch_);
        if (!remainder_) return true;
      }
      module_ = gpu_.module(remainder_ ? *remainder_ : launch_, sender_);
    }
    if (!has_arrived(module_)) return false;
    RETURN_IF_ERROR(module_.get().status());
    return true;
  }

  std::size_t scratch_bytes() const override {
    return uses_blas_ ? 0 : own().scratch_bytes(launch_, gpu_.multiprocessors());
  }

  const char* method() const override { return uses_blas_ ? "cublaslt" : own().method; }

  Status run(Stream stream, const LaunchBuffers& buffers) override {
    RETURN_IF_ERROR(gpu_.make_current());
    const CudaStream& on = streams_.at(static_cast<std::size_t>(stream));
    if (!uses_blas_) return own().launch(target(on), launch_, buffers);
    const cuda::BlasProduct& product = **blas_.get();
    RETURN_IF_ERROR(
        product.launch(gpu_.blas(), launch_, buffers, on.workspace.get(), on.stream.get()));
    if (!remainder_) return OkStatus();
    const std::array<const std::byte*, 2> inputs{
        buffers.output, remainder_->inputs.size() > 1 ? buffers.inputs[2] : nullptr};
    return cuda::launch_map(target(on), *remainder_, {inputs, buffers.output});
  }

 private:
  OwnKernel own() const { return own_kernel(launch_); }

  cuda::Target target(const CudaStream& on) const {
    return {**module_.get(), on.stream.get(), gpu_.multiprocessors()};
  }

  Gpu& gpu_;
  const CudaStreams& streams_;
  Launch launch_;
  Sender sender_;
  bool uses_blas_;
  std::optional<Launch> remainder_;  ///< The map that follows cuBLASLt's product.
  Eventual<Gpu::BlasRef> blas_;
  Eventual<Gpu::ModuleRef> module_;  ///< Valid once it is known that our own kernel will run.
};

}  // namespace

std::unique_ptr<Launchable> make_launchable(Gpu& gpu, const CudaStreams& streams,
                                            const Launch& launch, const Sender& sender) {
  return std::make_unique<CudaLaunchable>(gpu, streams, launch, sender);
}

}  // namespace telemat
