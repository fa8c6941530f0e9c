// What the scheduler relies on from every backend.
#include <algorithm>
#include <thread>

#include "tests/support/backends.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kSize = std::size_t{8} << 20;

class DeviceContract : public BackendTest {
 protected:
  void start(Devices devices) override {
    device_ = std::move(devices.front());
    in_ = must(device_->allocate_pinned(kSize));
    out_ = must(device_->allocate_pinned(kSize));
    std::fill_n(in_.get(), kSize, std::byte{21});
    std::fill_n(out_.get(), kSize, std::byte{0});
  }

  std::unique_ptr<Event> finish(Stream stream) {
    std::unique_ptr<Event> event = must(device_->record(stream));
    while (!must(event->reached())) std::this_thread::yield();
    return event;
  }

  void order(Stream first, Stream then) {
    must(device_->wait(then, *must(device_->record(first))));
  }

  std::size_t count_out(int byte) const {
    return std::count(out_.get(), out_.get() + kSize, static_cast<std::byte>(byte));
  }

  std::unique_ptr<Device> device_;
  Buffer in_, out_;
};

TEST_P(DeviceContract, DescribesItself) {
  const DeviceStatus status = device_->describe();
  EXPECT_EQ(status.backend, GetParam());
  EXPECT_FALSE(status.name.empty());
  EXPECT_GT(status.multiprocessors, 0);
  EXPECT_EQ(device_->capacity_bytes(), kMemoryBytes);
  EXPECT_GT(device_->rates().slice_seconds, 0);
}

TEST_P(DeviceContract, BuffersAreAligned) {
  std::vector<Buffer> buffers;
  for (const std::size_t size : {1, 3, 257, 100'000}) {
    const std::byte* data = buffers.emplace_back(must(device_->allocate(size))).get();
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(data) % kBufferAlignment, 0);
  }
}

TEST_P(DeviceContract, AStreamRunsInOrderAndEventsTimeIt) {
  const Buffer buffer = must(device_->allocate(kSize));
  const auto start = must(device_->record(Stream::kPeer));
  must(device_->copy(Stream::kPeer, buffer.get(), in_.get(), kSize));
  must(device_->copy(Stream::kPeer, out_.get(), buffer.get(), kSize));
  EXPECT_GT(finish(Stream::kPeer)->seconds_since(*start), 0);
  EXPECT_EQ(count_out(21), kSize);
}

TEST_P(DeviceContract, EventsOrderALaunchBetweenCopiesOnEveryComputeStream) {
  const TensorRef x = resident({DType::kInt8, {kSize}});
  const Plan plan = plan_of(one_node(ElementwiseOp::kAdd, {x, x}, NameWrite{"y"}));
  const auto launchable = device_->prepare(std::get<Launch>(plan.steps.at(0).action), {"a"});
  while (!must(launchable->ready())) std::this_thread::yield();
  const Buffer scratch = must(device_->allocate(launchable->scratch_bytes() + 1));
  const Buffer input = must(device_->allocate(kSize));
  const Buffer output = must(device_->allocate(kSize));
  const std::vector<const std::byte*> inputs(2, input.get());
  for (const Stream stream :
       {Stream::kUrgent, Stream::kCompute0, Stream::kCompute1, Stream::kCompute2}) {
    std::fill_n(in_.get(), kSize, static_cast<std::byte>(stream));
    must(device_->copy(Stream::kUpload, input.get(), in_.get(), kSize));
    order(Stream::kUpload, stream);
    must(launchable->run(stream, {inputs, output.get(), scratch.get()}));
    order(stream, Stream::kDownload);
    must(device_->copy(Stream::kDownload, out_.get(), output.get(), kSize));
    device_->drain();
    EXPECT_EQ(count_out(2 * static_cast<int>(stream)), kSize);
  }
}

TELEMAT_ON_EVERY_BACKEND(DeviceContract);

}  // namespace
}  // namespace telemat::testing
