#include "server/device/cpu/cpu_device.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>

#include "core/clock.h"
#include "core/host_memory.h"
#include "kernels/cpu/kernels.h"
#include "server/device/workers.h"

namespace telemat {
namespace {

constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

struct Mark {
  std::atomic<bool> reached = false;
  Time time;
};

class CpuEvent final : public Event {
 public:
  StatusOr<bool> reached() override { return mark->reached.load(); }
  double seconds_since(const Event& earlier) const override {
    return to_seconds(mark->time - static_cast<const CpuEvent&>(earlier).mark->time);
  }

  const std::shared_ptr<Mark> mark = std::make_shared<Mark>();
};

class Streams {
 public:
  Streams() {
    for (std::size_t i = 0; i < kStreamCount; ++i) threads_.emplace_back(1);
  }
  void post(Stream stream, std::function<void()> task) {
    threads_[static_cast<std::size_t>(stream)].post({}, std::move(task));
  }

 private:
  std::deque<Workers> threads_;
};

class CpuLaunchable final : public Launchable {
 public:
  CpuLaunchable(Streams& streams, Launch launch) : streams_(streams), launch_(std::move(launch)) {}

  StatusOr<bool> ready() override { return true; }
  std::size_t scratch_bytes() const override { return cpu::scratch_bytes(launch_); }
  const char* method() const override { return cpu::method(launch_); }
  Status run(Stream stream, const LaunchBuffers& buffers) override {
    streams_.post(stream,
                  [this, inputs = std::vector(buffers.inputs.begin(), buffers.inputs.end()),
                   buffers] { cpu::run(launch_, {inputs, buffers.output, buffers.scratch}); });
    return OkStatus();
  }

 private:
  Streams& streams_;
  Launch launch_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {
    facts_.backend = "cpu";
    facts_.name = processor_name();
    facts_.multiprocessors = std::thread::hardware_concurrency();
    facts_.memory_total_bytes = host_memory_bytes();
  }

  DeviceStatus describe() const override { return facts_; }
  const Rates& rates() const override { return rates_; }
  std::size_t capacity_bytes() const override { return capacity_bytes_; }

  StatusOr<Buffer> allocate(std::size_t size_bytes) override {
    const bool large = size_bytes >= 2 * kHugePageBytes;
    void* data = nullptr;
    if (posix_memalign(&data, large ? kHugePageBytes : kBufferAlignment, size_bytes) != 0) {
      return error(reason::kOutOfMemory, "the host refused ", format_bytes(size_bytes));
    }
    if (large) madvise(data, size_bytes, MADV_HUGEPAGE);
    return Buffer(static_cast<std::byte*>(data), [](std::byte* memory) { std::free(memory); });
  }

  StatusOr<Buffer> allocate_pinned(std::size_t size_bytes) override { return allocate(size_bytes); }

  StatusOr<Buffer> pin(std::span<std::byte> memory) const override {
    return Buffer(memory.data(), [](std::byte*) {});
  }

  Status copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes) override {
    streams_.post(stream, [=] { std::memcpy(to, from, bytes); });
    return OkStatus();
  }

  Status connect(const Device& /*source*/) override { return OkStatus(); }

  Status copy_from(Stream stream, std::byte* to, const Device& /*source*/, const std::byte* from,
                   std::size_t bytes) override {
    return copy(stream, to, from, bytes);
  }

  StatusOr<std::unique_ptr<Event>> record(Stream stream) override { return {mark(stream)}; }

  Status wait(Stream stream, const Event& event) override {
    streams_.post(stream,
                  [mark = static_cast<const CpuEvent&>(event).mark] { mark->reached.wait(false); });
    return OkStatus();
  }

  std::unique_ptr<Launchable> prepare(const Launch& launch, const Sender& /*sender*/) override {
    return std::make_unique<CpuLaunchable>(streams_, launch);
  }

  void drain() override {
    for (std::size_t i = 0; i < kStreamCount; ++i) {
      mark(static_cast<Stream>(i))->mark->reached.wait(false);
    }
  }

 private:
  std::unique_ptr<CpuEvent> mark(Stream stream) {
    auto event = std::make_unique<CpuEvent>();
    streams_.post(stream, [mark = event->mark] {
      mark->time = Clock::now();
      mark->reached = true;
      mark->reached.notify_all();
    });
    return event;
  }

  std::size_t capacity_bytes_;
  DeviceStatus facts_;
  Rates rates_{.in_place_bytes = std::size_t{1} << 20};
  Streams streams_;
};

}  // namespace

Devices open_cpu_devices(std::size_t count, std::optional<std::size_t> memory_bytes_each) {
  Devices devices;
  for (std::size_t i = 0; i < count; ++i) {
    devices.push_back(
        std::make_unique<CpuDevice>(memory_bytes_each.value_or(host_memory_bytes() / 2 / count)));
  }
  return devices;
}

}  // namespace telemat
