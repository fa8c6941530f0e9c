#include "server/device/cuda/cuda_device.h"

#include <limits>
#include <thread>

#include "kernels/cuda/errors.h"
#include "server/device/cuda/cuda_launchable.h"
#include "server/device/pinning.h"

namespace telemat {
namespace {

using cuda::check;

/// Returns its handle to the device's spares, since making one costs more than recording it.
class CudaEvent final : public Event {
 public:
  CudaEvent(EventOwner event, std::vector<EventOwner>& spares)
      : event_(std::move(event)), spares_(spares) {}
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override { spares_.push_back(std::move(event_)); }

  cudaEvent_t handle() const { return event_.get(); }

  StatusOr<bool> reached() override {
    const cudaError_t result = cudaEventQuery(handle());
    if (result == cudaErrorNotReady) return false;
    RETURN_IF_ERROR(check(result, "running queued work"));
    return true;
  }

  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).handle(),
                               handle()),
          "timing")
        .IgnoreError();
    return milliseconds / 1e3;
  }

 private:
  EventOwner event_;
  std::vector<EventOwner>& spares_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(std::shared_ptr<Gpu> gpu, std::size_t capacity_bytes)
      : gpu_(std::move(gpu)), capacity_bytes_(capacity_bytes) {}

  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  /// Every free has finished before its stream and its pool go.
  ~CudaDevice() override {
    for (CudaStream& each : streams_) each.workspace.reset();
    if (pool_stream_ == nullptr) return;
    check(cudaStreamSynchronize(pool_stream_.get()), "stopping").IgnoreError();
  }

  Status start() {
    const char* doing = "setting the GPU up";
    RETURN_IF_ERROR(gpu_->make_current());
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, gpu_->ordinal()};
    cudaMemPool_t pool = nullptr;
    RETURN_IF_ERROR(check(cudaMemPoolCreate(&pool, &properties), doing));
    pool_.reset(pool);
    std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
    RETURN_IF_ERROR(
        check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep), doing));

    int lowest = 0;
    int highest = 0;
    RETURN_IF_ERROR(check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), doing));
    ASSIGN_OR_RETURN(pool_stream_, make_stream(lowest));
    for (std::size_t i = 0; i < kStreamCount; ++i) {
      const auto kind = static_cast<Stream>(i);
      CudaStream& made = streams_.at(i);
      ASSIGN_OR_RETURN(made.stream, make_stream(kind == Stream::kUrgent ? highest : lowest));
      if (kind >= Stream::kUrgent) {
        ASSIGN_OR_RETURN(made.workspace, allocate(cuda::kBlasWorkspaceBytes));
      }
    }
    return OkStatus();
  }

  DeviceStatus describe() const override { return gpu_->describe(); }
  const Rates& rates() const override { return gpu_->rates(); }
  std::size_t capacity_bytes() const override { return capacity_bytes_; }

  // The pool's stream carries nothing but allocations and frees, and a buffer is freed only when
  // its work has finished. So waiting for that stream is immediate, and no other need wait for it.
  StatusOr<Buffer> allocate(std::size_t size_bytes) override {
    const char* doing = "allocating";
    RETURN_IF_ERROR(gpu_->make_current());
    void* data = nullptr;
    const auto take = [&] {
      return check(cudaMallocFromPoolAsync(&data, size_bytes, pool_.get(), pool_stream_.get()),
                   doing);
    };
    Status status = take();
    if (has_reason(status, reason::kOutOfMemory)) {
      RETURN_IF_ERROR(check(cudaStreamSynchronize(pool_stream_.get()), doing));
      RETURN_IF_ERROR(check(cudaMemPoolTrimTo(pool_.get(), 0), doing));
      status = take();
    }
    RETURN_IF_ERROR(status);
    Buffer buffer(static_cast<std::byte*>(data), [this](std::byte* memory) {
      gpu_->make_current().IgnoreError();
      check(cudaFreeAsync(memory, pool_stream_.get()), "freeing").IgnoreError();
    });
    RETURN_IF_ERROR(check(cudaStreamSynchronize(pool_stream_.get()), doing));
    return buffer;
  }

  StatusOr<Buffer> allocate_pinned(std::size_t size_bytes) override {
    RETURN_IF_ERROR(gpu_->make_current());
    void* data = nullptr;
    RETURN_IF_ERROR(check(cudaHostAlloc(&data, size_bytes, cudaHostAllocPortable), "pinning"));
    return Buffer(static_cast<std::byte*>(data), cudaFreeHost);
  }

  StatusOr<Buffer> pin(std::span<std::byte> memory) const override {
    RETURN_IF_ERROR(gpu_->make_current());
    // Long enough for a thread that waits for the driver to wake and take it.
    static constexpr std::chrono::microseconds kPause{100};
    const auto pieces = std::make_shared<std::vector<std::byte*>>();
    Buffer pinned(memory.data(), [gpu = gpu_, pieces](std::byte*) {
      gpu->make_current().IgnoreError();
      for (std::byte* piece : *pieces) {
        check(cudaHostUnregister(piece), "unpinning").IgnoreError();
        std::this_thread::sleep_for(kPause);
      }
    });
    while (!memory.empty()) {
      const std::span<std::byte> piece = first_pinned_piece(memory);
      RETURN_IF_ERROR(
          check(cudaHostRegister(piece.data(), piece.size(), cudaHostRegisterPortable), "pinning"));
      pieces->push_back(piece.data());
      memory = memory.subspan(piece.size());
      std::this_thread::sleep_for(kPause);
    }
    return pinned;
  }

  Status copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes) override {
    RETURN_IF_ERROR(gpu_->make_current());
    return check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle(stream)), "copying");
  }

  Status connect(const Device& source) override {
    const char* doing = "enabling peer access";
    const auto& peer = static_cast<const CudaDevice&>(source);
    const int own = gpu_->ordinal();
    const int other = peer.gpu_->ordinal();
    if (own == other) return OkStatus();
    // Asked first, since a pool that is opened to a GPU that cannot reach it fails to allocate.
    int reachable = 0;
    RETURN_IF_ERROR(check(cudaDeviceCanAccessPeer(&reachable, own, other), doing));
    if (reachable == 0) return absl::UnavailableError("the GPUs have no peer access");
    RETURN_IF_ERROR(gpu_->make_current());
    const cudaError_t result = cudaDeviceEnablePeerAccess(other, 0);
    const Status enabled = check(result, doing);
    // Another logical device on this GPU may have enabled it.
    if (result != cudaErrorPeerAccessAlreadyEnabled) RETURN_IF_ERROR(enabled);
    // A pool takes no notice of the context's setting.
    const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, own},
                                   cudaMemAccessFlagsProtReadWrite};
    return check(cudaMemPoolSetAccess(peer.pool_.get(), &access, 1), doing);
  }

  Status copy_from(Stream stream, std::byte* to, const Device& source, const std::byte* from,
                   std::size_t bytes) override {
    RETURN_IF_ERROR(gpu_->make_current());
    const int other = static_cast<const CudaDevice&>(source).gpu_->ordinal();
    return check(cudaMemcpyPeerAsync(to, gpu_->ordinal(), from, other, bytes, handle(stream)),
                 "copying from another device");
  }

  StatusOr<std::unique_ptr<Event>> record(Stream stream) override {
    const char* doing = "recording an event";
    RETURN_IF_ERROR(gpu_->make_current());
    if (spare_events_.empty()) {
      cudaEvent_t fresh = nullptr;
      RETURN_IF_ERROR(check(cudaEventCreate(&fresh), doing));
      spare_events_.emplace_back(fresh);
    }
    auto event = std::make_unique<CudaEvent>(std::move(spare_events_.back()), spare_events_);
    spare_events_.pop_back();
    RETURN_IF_ERROR(check(cudaEventRecord(event->handle(), handle(stream)), doing));
    return {std::move(event)};
  }

  Status wait(Stream stream, const Event& event) override {
    RETURN_IF_ERROR(gpu_->make_current());
    return check(cudaStreamWaitEvent(handle(stream), static_cast<const CudaEvent&>(event).handle()),
                 "ordering streams");
  }

  std::unique_ptr<Launchable> prepare(const Launch& launch, const Sender& sender) override {
    return make_launchable(*gpu_, streams_, launch, sender);
  }

  void drain() override {
    for (const CudaStream& each : streams_) {
      check(cudaStreamSynchronize(each.stream.get()), "stopping").IgnoreError();
    }
  }

 private:
  static StatusOr<StreamOwner> make_stream(int priority) {
    cudaStream_t stream = nullptr;
    RETURN_IF_ERROR(check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
                          "making a stream"));
    return StreamOwner(stream);
  }

  cudaStream_t handle(Stream stream) const {
    return streams_.at(static_cast<std::size_t>(stream)).stream.get();
  }

  std::shared_ptr<Gpu> gpu_;
  std::size_t capacity_bytes_;
  PoolOwner pool_;
  StreamOwner pool_stream_;
  CudaStreams streams_;
  std::vector<EventOwner> spare_events_;
};

}  // namespace

StatusOr<std::unique_ptr<Device>> open_cuda_device(std::shared_ptr<Gpu> gpu,
                                                   std::size_t capacity_bytes) {
  auto device = std::make_unique<CudaDevice>(std::move(gpu), capacity_bytes);
  RETURN_IF_ERROR(device->start());
  return {std::move(device)};
}

}  // namespace telemat
