// The stand-in itself: each test breaks one of CUDA's rules, and sees that it is caught.
#include <gtest/gtest-spi.h>

#include <array>
#include <cstring>
#include <thread>

#include "kernels/cuda/compiler.h"
#include "kernels/cuda/device/arguments.cuh"
#include "kernels/cuda/errors.h"
#include "server/device/cuda/owners.h"
#include "tests/stand_in/stand_in.h"
#include "tests/support/expect.h"

namespace telemat::stand_in {
namespace {

using testing::must;

constexpr std::size_t kBytes = 64;
constexpr Route kMissing{3, 2};
constexpr Route kCorrupting{1, 3};

void ok(cudaError_t result) { must(cuda::check(result, "setting a test up")); }

StreamOwner make_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithPriority(&stream, flags, 0));
  return StreamOwner(stream);
}

Owner<char*, cudaFreeHost> pin(unsigned flags) {
  void* data = nullptr;
  ok(cudaHostAlloc(&data, kBytes, flags));
  return Owner<char*, cudaFreeHost>(static_cast<char*>(data));
}

/// One of everything, on one GPU.
struct Kit {
  explicit Kit(int ordinal) : gpu(ordinal) {
    ok(cudaSetDevice(gpu));
    ok(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
    ok(cudaEventCreate(&event));
    const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                      .location = {cudaMemLocationTypeDevice, gpu}};
    ok(cudaMemPoolCreate(&pool, &properties));
    ok(cudaMallocFromPoolAsync(&data, kBytes, pool, stream));
    ok(cudaStreamSynchronize(stream));
    ok(cudaSetDevice(0));
  }
  Kit(const Kit&) = delete;
  Kit& operator=(const Kit&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only if the stand-in is off, and it is on here.
  ~Kit() {
    cudaFreeAsync(data, stream);
    cudaMemPoolDestroy(pool);
    cudaEventDestroy(event);
    cudaStreamDestroy(stream);
  }

  cudaError_t copy(void* to, const void* from, std::size_t size = kBytes) const {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
  }

  void upload(char value) const {
    std::memset(host.get(), value, kBytes);
    ok(copy(data, host.get()));
  }

  std::string download() const {
    ok(copy(host.get(), data));
    ok(cudaStreamSynchronize(stream));
    return {host.get(), kBytes};
  }

  void pull(const Kit& source) const {
    ok(cudaMemcpyPeerAsync(data, gpu, source.data, source.gpu, kBytes, stream));
  }

  void wait_for(const Kit& other) const {
    ok(cudaEventRecord(other.event, other.stream));
    ok(cudaStreamWaitEvent(stream, other.event));
  }

  cudaError_t enable(const Kit& source) const {
    ok(cudaSetDevice(gpu));
    return cudaDeviceEnablePeerAccess(source.gpu, 0);
  }

  cudaMemAccessDesc access() const {
    return {{cudaMemLocationTypeDevice, gpu}, cudaMemAccessFlagsProtReadWrite};
  }

  void open_pool_to(const Kit& reader) const {
    const cudaMemAccessDesc wanted = reader.access();
    ok(cudaMemPoolSetAccess(pool, &wanted, 1));
  }

  int gpu;
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  cudaMemPool_t pool = nullptr;
  void* data = nullptr;
  Owner<char*, cudaFreeHost> host = pin(cudaHostAllocPortable);
};

/// Launches a kernel with the name and the arguments of a map.
cudaError_t launch(const Kit& kit, const void* in, dim3 grid = {}) {
  static const std::string cubin =
      must(cuda::compile("extern \"C\" __global__ void map_nothing() {}", 90));
  cudaLibrary_t library = nullptr;
  ok(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  const Owner<cudaLibrary_t, cudaLibraryUnload> owner(library);
  cudaKernel_t kernel = nullptr;
  ok(cudaLibraryEnumerateKernels(&kernel, 1, library));
  cuda::MapArguments map{kit.data, 1};
  cuda::GroupArguments<cuda::kMaxOperands> group{.inputs = {{in}}};
  std::array<void*, 2> arguments{&map, &group};
  return cudaLaunchKernel(kernel, grid, {}, arguments.data(), 0, kit.stream);
}

cublasStatus_t multiply(cublasLtHandle_t handle, const Kit& kit, void* workspace) {
  return cublasLtMatmul(handle, nullptr, nullptr, kit.data, nullptr, kit.data, nullptr, nullptr,
                        kit.data, nullptr, kit.data, nullptr, nullptr, workspace, kBytes,
                        kit.stream);
}

std::string filled(char value) {
  std::string text(kBytes, value);
  return text;
}

class Rules : public ::testing::Test {
 protected:
  /// So that the kits can free their memory.
  void TearDown() override {
    for (const Kit* kit : {&a_, &b_, &c_, &d_}) cudaStreamSynchronize(kit->stream);
  }

  /// Whether there has been exactly one violation since the last call, and it says `text`.
  ::testing::AssertionResult caught(const std::string& text) {
    const std::vector<std::string> all = cuda_.take_violations();
    return ::testing::AssertionResult(all.size() == 1 && all[0].find(text) != std::string::npos)
           << ::testing::PrintToString(all);
  }

  bool staged(const Kit& source, const Kit& reader) {
    const Route route{source.gpu, reader.gpu};
    const std::size_t before = cuda_.tally().staged_bytes[route];
    reader.pull(source);
    ok(cudaStreamSynchronize(reader.stream));
    return cuda_.tally().staged_bytes[route] > before;
  }

  StandIn cuda_{{.missing = {kMissing}, .corrupting = {kCorrupting}, .max_peers = 2}};
  Kit a_{0};
  Kit b_{1};
  Kit c_{2};
  Kit d_{3};
};

TEST_F(Rules, EachThreadHasItsOwnDeviceAndLastError) {
  ok(cudaSetDevice(3));
  EXPECT_EQ(cudaSetDevice(kGpus), cudaErrorInvalidDevice);
  int gpu = -1;
  std::thread([&] {
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
    cudaGetDevice(&gpu);
  }).join();
  EXPECT_EQ(gpu, 0);
  ok(cudaGetDevice(&gpu));
  EXPECT_EQ(gpu, 3);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Rules, NoDefaultStreamAndNoDeviceWideWait) {
  cudaEventRecord(a_.event, nullptr);
  EXPECT_TRUE(caught("work on a default stream"));
  make_stream(cudaStreamDefault);
  EXPECT_TRUE(caught("waits for the default stream"));
  cudaDeviceSynchronize();
  EXPECT_TRUE(caught("device-wide"));
}

TEST_F(Rules, ADestroyedHandleIsDead) {
  cudaStream_t gone = make_stream().release();
  ok(cudaStreamDestroy(gone));
  EXPECT_EQ(cudaStreamSynchronize(gone), cudaErrorInvalidResourceHandle);
  EXPECT_TRUE(caught("dead handle"));
}

TEST_F(Rules, ALaunchNeedsItsStreamsDeviceCurrentAndAGrid) {
  EXPECT_EQ(launch(b_, b_.data), cudaErrorInvalidResourceHandle);
  ok(cudaSetDevice(1));
  EXPECT_EQ(launch(b_, b_.data), cudaSuccess);
  EXPECT_EQ(launch(b_, b_.data, {0}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(b_, b_.data, {1, 65536}), cudaErrorInvalidConfiguration);
}

TEST_F(Rules, AKernelReachesAnotherGpusPoolOnlyOnceThePoolAllowsIt) {
  ok(a_.enable(b_));
  EXPECT_EQ(launch(a_, b_.data), cudaSuccess);
  EXPECT_TRUE(caught("cannot reach"));
  b_.open_pool_to(a_);
  EXPECT_EQ(launch(a_, b_.data), cudaSuccess);
  EXPECT_EQ(cudaStreamSynchronize(a_.stream), cudaErrorIllegalAddress);
}

TEST_F(Rules, AProductNeedsItsHandleStreamAndWorkspaceOnTheCurrentDevice) {
  cublasLtHandle_t handle = nullptr;
  ASSERT_EQ(cublasLtCreate(&handle), CUBLAS_STATUS_SUCCESS);
  const BlasOwner owner(handle);
  EXPECT_EQ(multiply(handle, a_, a_.data), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(multiply(handle, b_, b_.data), CUBLAS_STATUS_EXECUTION_FAILED);
  multiply(handle, a_, b_.data);
  EXPECT_TRUE(caught("cannot reach"));
  ok(cudaSetDevice(1));
  multiply(handle, b_, b_.data);
  EXPECT_TRUE(caught("handle whose GPU is not current"));
  ok(cudaSetDevice(0));
}

TEST_F(Rules, AnEventIsRecordedAndTimedOnlyOnItsOwnDevice) {
  EXPECT_EQ(cudaEventRecord(a_.event, b_.stream), cudaErrorInvalidResourceHandle);
  float time = 0;
  EXPECT_EQ(cudaEventElapsedTime(&time, a_.event, a_.event), cudaErrorInvalidResourceHandle);
  b_.wait_for(a_);
  EXPECT_EQ(cudaEventElapsedTime(&time, a_.event, a_.event), cudaErrorNotReady);
  ok(cudaEventRecord(b_.event, b_.stream));
  ok(cudaStreamSynchronize(b_.stream));
  EXPECT_EQ(cudaEventElapsedTime(&time, a_.event, a_.event), cudaSuccess);
  EXPECT_EQ(cudaEventElapsedTime(&time, a_.event, b_.event), cudaErrorInvalidResourceHandle);
}

TEST_F(Rules, AWaitNeedsARecordedEvent) {
  EXPECT_EQ(cudaStreamWaitEvent(b_.stream, a_.event), cudaSuccess);
  EXPECT_TRUE(caught("never recorded"));
}

TEST_F(Rules, PeerAccessIsEnabledOnceEachWayAndForFewPeers) {
  EXPECT_EQ(a_.enable(b_), cudaSuccess);
  EXPECT_EQ(a_.enable(b_), 704);
  EXPECT_EQ(b_.enable(a_), cudaSuccess);
  EXPECT_EQ(a_.enable(c_), cudaSuccess);
  EXPECT_EQ(a_.enable(d_), 711);
}

TEST_F(Rules, ADeviceIsNotItsOwnPeerAndALinkMayGoOneWay) {
  const auto reaches = [](const Kit& reader, const Kit& source) {
    int answer = -1;
    ok(cudaDeviceCanAccessPeer(&answer, reader.gpu, source.gpu));
    EXPECT_EQ(reader.enable(source), answer == 1 ? cudaSuccess : cudaErrorInvalidDevice);
    return answer == 1;
  };
  EXPECT_FALSE(reaches(a_, a_));
  EXPECT_FALSE(reaches(c_, d_));
  EXPECT_TRUE(reaches(d_, c_));
}

TEST_F(Rules, APoolTakesOnePeerACall) {
  const std::array both{b_.access(), c_.access()};
  cudaMemPoolSetAccess(a_.pool, both.data(), both.size());
  EXPECT_TRUE(caught("several peers"));
}

TEST_F(Rules, APoolThatIsOpenedToAStrangerStopsAllocating) {
  d_.open_pool_to(c_);
  void* data = nullptr;
  EXPECT_EQ(cudaMallocFromPoolAsync(&data, 1, d_.pool, d_.stream), cudaErrorMemoryAllocation);
}

TEST_F(Rules, APeerCopyIsStagedWithoutBothKindsOfAccess) {
  ok(a_.enable(b_));
  EXPECT_TRUE(staged(b_, a_));
  c_.open_pool_to(a_);
  EXPECT_TRUE(staged(c_, a_));
  b_.open_pool_to(a_);
  EXPECT_FALSE(staged(b_, a_));
  EXPECT_TRUE(staged(a_, b_));
}

TEST_F(Rules, APeerCopyWorksWithinOneDevice) {
  const Kit other(0);
  a_.upload('x');
  other.wait_for(a_);
  EXPECT_FALSE(staged(a_, other));
  EXPECT_EQ(other.download(), filled('x'));
}

TEST_F(Rules, APeerCopyNamesTheDevicesThatHoldItsMemory) {
  cudaMemcpyPeerAsync(a_.data, 0, b_.data, 2, kBytes, a_.stream);
  EXPECT_TRUE(caught("wrong GPU"));
  cudaMemcpyPeerAsync(a_.data, 1, b_.data, 1, kBytes, a_.stream);
  EXPECT_TRUE(caught("wrong GPU"));
}

TEST_F(Rules, ABadLinkDamagesOnlyDirectCopies) {
  b_.upload('x');
  d_.wait_for(b_);
  d_.pull(b_);
  EXPECT_EQ(d_.download(), filled('x'));
  ok(d_.enable(b_));
  b_.open_pool_to(d_);
  d_.pull(b_);
  EXPECT_NE(d_.download(), filled('x'));
  EXPECT_TRUE(cuda_.tally().errors.empty());
}

TEST_F(Rules, AReaderWithoutAWaitRunsBeforeItsWriter) {
  a_.upload('x');
  b_.pull(a_);
  EXPECT_TRUE(caught("a copy that is not ordered"));
  EXPECT_NE(b_.download(), filled('x'));
}

TEST_F(Rules, AWriterWithoutAWaitOvertakesItsReader) {
  b_.wait_for(a_);
  b_.pull(a_);
  a_.upload('x');
  EXPECT_TRUE(caught("a copy that is not ordered"));
  EXPECT_EQ(b_.download(), filled('x'));
}

TEST_F(Rules, ACopyReadsPinnedMemoryLate) {
  a_.upload('x');
  std::memset(a_.host.get(), 'y', kBytes);
  EXPECT_EQ(a_.download(), filled('y'));
}

TEST_F(Rules, MemoryIsUsedAfterItsAllocationAndBeforeItsFree) {
  const StreamOwner pool_stream = make_stream();
  void* data = nullptr;
  ok(cudaMallocFromPoolAsync(&data, kBytes, a_.pool, pool_stream.get()));
  ok(a_.copy(a_.data, data));
  EXPECT_TRUE(caught("a copy that is not ordered"));
  ok(cudaFreeAsync(data, pool_stream.get()));
  EXPECT_TRUE(caught("a free that is not ordered"));
  a_.copy(a_.data, data);
  EXPECT_TRUE(caught("outside device and pinned memory"));
  cudaFreeAsync(data, pool_stream.get());
  EXPECT_TRUE(caught("not allocated"));
}

TEST_F(Rules, PinnedMemoryOutlivesItsCopies) {
  ok(a_.copy(a_.data, pin(cudaHostAllocPortable).get()));
  EXPECT_TRUE(caught("a free that is not ordered"));
}

TEST_F(Rules, ACopyStaysInsidePinnedOrDeviceMemory) {
  a_.copy(a_.data, filled('x').data());
  EXPECT_TRUE(caught("outside device and pinned memory"));
  EXPECT_EQ(a_.copy(a_.data, a_.host.get() + 1), cudaErrorInvalidValue);
  EXPECT_TRUE(caught("past the end"));
}

TEST_F(Rules, APlainCopyUsesOnlyItsDevicesMemoryOrPortableMemory) {
  const auto local = pin(cudaHostAllocDefault);
  ok(a_.copy(a_.data, local.get()));
  ok(cudaStreamSynchronize(a_.stream));
  ok(b_.copy(b_.data, local.get()));
  EXPECT_TRUE(caught("another GPU"));
  ok(b_.copy(b_.data, a_.data));
  EXPECT_TRUE(caught("another GPU"));
  ok(cudaStreamSynchronize(b_.stream));
}

TEST_F(Rules, EverythingThatIsAliveCountsAsALeak) {
  EXPECT_EQ(cuda_.leaks(),
            (std::vector<std::string>{"blocks: 8", "events: 4", "pools: 4", "streams: 4"}));
}

TEST(StandIn, FailsTheTestForAViolationOrALeak) {
  const auto run = [](auto misuse) {
    const StandIn cuda;
    misuse();
  };
  EXPECT_NONFATAL_FAILURE(run(cudaDeviceSynchronize), "device-wide");
  cudaEvent_t event = nullptr;
  EXPECT_NONFATAL_FAILURE(run([&] { cudaEventCreate(&event); }), "leaked events: 1");
}

}  // namespace
}  // namespace telemat::stand_in
