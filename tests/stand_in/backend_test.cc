// The CUDA backend on several GPUs.
#include <dlfcn.h>

#include <array>
#include <future>
#include <thread>

#include "tests/stand_in/node.h"

namespace telemat::stand_in {
namespace {

constexpr std::int64_t kSide = 128;
constexpr std::size_t kBufferBytes = kSide * kSide * sizeof(float);

using Launches = decltype(Tally::launches);

Launch map_launch() {
  const Layout dense{.strides = {1}};
  return {MapKernel{{.nodes = {{.operands = {0}}}}}, {kSide * kSide}, {dense}, dense};
}

Launch product_launch() {
  return {ProductKernel{},
          {kSide, kSide, kSide},
          {{.strides = {kSide, 0, 1}}, {.strides = {0, 1, kSide}}},
          {.strides = {kSide, 1, 0}}};
}

std::unique_ptr<Launchable> prepared(Device& device, const Launch& launch) {
  auto launchable = device.prepare(launch, {"test"});
  while (!must(launchable->ready())) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return launchable;
}

/// The GPU that each device's memory turns out to lie on.
std::vector<int> gpus_of(const Node& node) {
  std::vector<int> gpus;
  for (const auto& device : node.devices) {
    gpus.push_back(node.cuda.gpu_of(must(device->allocate(1)).get()));
    EXPECT_EQ(device->describe().name, absl::StrCat("Stand-in ", gpus.back()));
  }
  return gpus;
}

/// Each call has a thread of its own, so none can rely on the device that another left current.
template <class Work>
auto on_new_thread(Work work) {
  return std::async(std::launch::async, work).get();
}

// A function that the stand-in lacks would bring its library in, and escape every check.
TEST(StandIn, DefinesEveryFunctionThatTheBackendCalls) {
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "cudaMallocPitch"), nullptr);
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "cublasLtGetVersion"), nullptr);
}

TEST(Opening, TakesEveryGpuByDefault) {
  const Node node;
  EXPECT_EQ(gpus_of(node), (std::vector{0, 1, 2, 3}));
  EXPECT_EQ(node.cuda.tally().errors, Errors{});
  EXPECT_EQ(node.cuda.tally().access_calls, 0);
}

TEST(Opening, KeepsTheOrderOfASubset) {
  const Node node({2, 0});
  EXPECT_EQ(gpus_of(node), (std::vector{2, 0}));
  EXPECT_EQ(node.cuda.streams_on(1) + node.cuda.streams_on(3), 0);
}

TEST(Opening, LeavesNothingBehindWhenAGpuIsAbsent) {
  const StandIn cuda;
  EXPECT_FALSE(open_cuda_devices({.ordinals = {1, kGpus}}).ok());
  EXPECT_TRUE(cuda.leaks().empty());
}

TEST(Opening, GivesEachLogicalDeviceAPoolAndAShareOfTheMemory) {
  const Node node({0, 0, 1, 1});
  EXPECT_EQ(gpus_of(node), (std::vector{0, 0, 1, 1}));
  std::set<cudaMemPool_t> pools;
  for (const auto& device : node.devices) {
    pools.insert(node.cuda.pool_of(must(device->allocate(1)).get()));
    EXPECT_GT(device->capacity_bytes(), kGpuBytes / 4);
    EXPECT_LT(device->capacity_bytes(), kGpuBytes / 2);
  }
  EXPECT_EQ(pools.size(), 4);
}

TEST(Opening, GivesEachLogicalDeviceItsOwnStreams) {
  const Node node({0, 0, 1});
  EXPECT_EQ(node.cuda.streams_on(0), 2 * node.cuda.streams_on(1));
  const auto event = must(node.devices[1]->record(Stream::kUpload));
  node.devices[0]->drain();
  EXPECT_FALSE(must(event->reached()));
}

TEST(Backend, ClearsTheLastErrorAfterRunningOutOfMemory) {
  const Node node;
  EXPECT_TRUE(has_reason(node.devices[2]->allocate(kGpuBytes).status(), reason::kOutOfMemory));
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  EXPECT_TRUE(node.devices[2]->allocate(kBufferBytes).ok());
}

TEST(Backend, CopiesAndTimesOnTheLastGpuFromNewThreads) {
  const Node node;
  Device& device = *node.devices[3];
  const Parcel parcel = on_new_thread([&] { return Parcel(device, kBufferBytes, 0); });
  Buffer data = on_new_thread([&] { return must(device.allocate(kBufferBytes)); });
  const auto record = [&](Stream stream) {
    return on_new_thread([&] { return must(device.record(stream)); });
  };
  const auto start = record(Stream::kUpload);
  on_new_thread(
      [&] { must(device.copy(Stream::kUpload, data.get(), parcel.sent(), kBufferBytes)); });
  const auto filled = record(Stream::kUpload);
  on_new_thread([&] { must(device.wait(Stream::kDownload, *filled)); });
  on_new_thread(
      [&] { must(device.copy(Stream::kDownload, parcel.returned(), data.get(), kBufferBytes)); });
  const auto end = record(Stream::kDownload);
  on_new_thread([&] { await(*end); });
  EXPECT_TRUE(parcel.intact());
  EXPECT_GT(on_new_thread([&] { return end->seconds_since(*start); }), 0);
  EXPECT_EQ(node.cuda.gpu_of(data.get()), 3);
  on_new_thread([&] { data.reset(); });
  EXPECT_EQ(node.cuda.tally().errors, Errors{});
}

TEST(Backend, PinsMemoryOnOneGpuForTheCopiesOfAnother) {
  const Node node;
  std::vector<std::byte> memory(2 * kBufferBytes);
  std::fill_n(memory.begin(), kBufferBytes, std::byte{7});
  Buffer pinned = on_new_thread([&] { return must(node.devices[1]->pin(memory)); });
  Device& device = *node.devices[3];
  const Buffer data = must(device.allocate(kBufferBytes));
  must(device.copy(Stream::kUpload, data.get(), memory.data(), kBufferBytes));
  must(device.copy(Stream::kUpload, &memory[kBufferBytes], data.get(), kBufferBytes));
  await(*must(device.record(Stream::kUpload)));
  on_new_thread([&] { pinned.reset(); });
  EXPECT_EQ(memory, std::vector(2 * kBufferBytes, std::byte{7}));
  EXPECT_EQ(node.cuda.tally().errors, Errors{});
}

TEST(Backend, PinsMemoryOnlyOnceAndNotForLongerThanAsked) {
  Node node({0});
  Device& device = *node.devices[0];
  std::vector<std::byte> memory(kBufferBytes);
  const Buffer data = must(device.allocate(kBufferBytes));
  Buffer pinned = must(device.pin(std::span(memory).subspan(64)));
  EXPECT_FALSE(device.pin(memory).ok());
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  must(device.copy(Stream::kUpload, data.get(), pinned.get(), 64));
  pinned.reset();
  EXPECT_EQ(node.cuda.take_violations(),
            std::vector<std::string>{
                "an unregistration that is not ordered after an earlier use of its memory"});
  node.drain();
}

TEST(Backend, LaunchesOnTheLastGpuFromNewThreads) {
  const Node node;
  Device& device = *node.devices[3];
  const Buffer in = must(device.allocate(kBufferBytes));
  const Buffer out = must(device.allocate(kBufferBytes));
  const std::array<const std::byte*, 2> inputs{in.get(), in.get()};
  for (const Launch& launch : {map_launch(), product_launch()}) {
    const auto launchable = on_new_thread([&] { return prepared(device, launch); });
    on_new_thread([&] { must(launchable->run(Stream::kCompute1, {inputs, out.get()})); });
    on_new_thread([&] { device.drain(); });
  }
  EXPECT_EQ(node.cuda.tally().launches, (Launches{{"map_dense", 3}, {"cublasLtMatmul", 3}}));
  EXPECT_EQ(node.cuda.tally().errors, Errors{});
}

TEST(Backend, LaunchesSideBySideOnPiecesOfPinnedMemory) {
  const Node node;
  const Buffer pinned = must(node.devices[0]->allocate_pinned(4 * kBufferBytes));
  const auto launchable = prepared(*node.devices[2], map_launch());
  std::byte* piece = pinned.get();
  for (const Stream stream : {Stream::kUrgent, Stream::kCompute0}) {
    const std::array<const std::byte*, 1> inputs{piece};
    must(launchable->run(stream, {inputs, piece + kBufferBytes}));
    piece += 2 * kBufferBytes;
  }
  node.drain();
  EXPECT_EQ(node.cuda.tally().launches, (Launches{{"map_dense", 2}, {"map_dense", 2}}));
}

TEST(Backend, SharesNoWorkspaceBetweenStreamsOrLogicalDevices) {
  const Node node({1, 1, 2});
  std::vector<Buffer> buffers;
  std::vector<std::unique_ptr<Launchable>> products;
  for (const auto& device : node.devices) {
    Launchable& product = *products.emplace_back(prepared(*device, product_launch()));
    const std::byte* in = buffers.emplace_back(must(device->allocate(kBufferBytes))).get();
    const std::array inputs{in, in};
    for (const Stream stream : {Stream::kUrgent, Stream::kCompute0, Stream::kCompute2}) {
      std::byte* out = buffers.emplace_back(must(device->allocate(kBufferBytes))).get();
      must(product.run(stream, {inputs, out}));
    }
  }
  node.drain();
  EXPECT_EQ(node.cuda.tally().launches.size(), 9);
}

TEST(Backend, ReleasesEverythingFromANewThread) {
  Node node({3, 1, 1});
  for (const auto& device : node.devices) {
    prepared(*device, product_launch());
    await(*must(device->record(Stream::kPeer)));
  }
  on_new_thread([&] { node.devices.clear(); });
  EXPECT_EQ(node.cuda.leaks(), std::vector<std::string>{});
  EXPECT_EQ(node.cuda.tally().errors, Errors{});
}

}  // namespace
}  // namespace telemat::stand_in
