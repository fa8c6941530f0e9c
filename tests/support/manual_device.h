// A device whose streams move only when a test says so. It does the CPU kernels' arithmetic.
#pragma once

#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>

#include "kernels/cpu/kernels.h"
#include "server/device/device.h"

namespace telemat::testing {

class ManualDevice final : public Device {
 public:
  explicit ManualDevice(std::size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  Rates speeds;
  bool compiled = true;  ///< What every launchable answers to `ready`.
  Status fault;          ///< What every event answers, unless it is OK.
  Status launch_error;
  std::size_t allocated_bytes = 0;
  std::size_t launches = 0;

  /// Runs everything that is queued. It favours the streams that should wait for the others, so a
  /// missing wait gives a wrong answer.
  void run_all() {
    for (bool moved = true; moved;) {
      moved = false;
      for (const int stream : {1, 6, 5, 4, 3, 2, 0}) {
        auto& queue = streams_.at(stream);
        for (; !queue.empty() && queue.front()(); queue.pop_front()) moved = true;
      }
    }
  }

  DeviceStatus describe() const override { return {}; }
  const Rates& rates() const override { return speeds; }
  std::size_t capacity_bytes() const override { return capacity_bytes_; }

  StatusOr<Buffer> allocate(std::size_t size) override {
    allocated_bytes += size;
    return Buffer(fresh(size), [this, size](std::byte* memory) {
      allocated_bytes -= size;
      std::memset(memory, 0xff, size);
      std::free(memory);
    });
  }

  StatusOr<Buffer> allocate_pinned(std::size_t size) override {
    return Buffer(fresh(size), [](std::byte* memory) { std::free(memory); });
  }

  Status copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes) override {
    post(stream, [=] { return std::memcpy(to, from, bytes) != nullptr; });
    return OkStatus();
  }

  StatusOr<std::unique_ptr<Event>> record(Stream stream) override {
    auto event = std::make_unique<Flag>(*this);
    post(stream, [set = event->set] { return *set = true; });
    return {std::move(event)};
  }

  Status wait(Stream stream, const Event& event) override {
    post(stream, [set = static_cast<const Flag&>(event).set] { return *set; });
    return OkStatus();
  }

  std::unique_ptr<Launchable> prepare(const Launch& launch, const Tenant& /*tenant*/) override {
    return std::make_unique<Runner>(*this, launch);
  }

  void drain() override { run_all(); }

 private:
  struct Flag final : Event {
    explicit Flag(ManualDevice& owner) : device(owner) {}
    StatusOr<bool> reached() override {
      RETURN_IF_ERROR(device.fault);
      return *set;
    }
    double seconds_since(const Event& /*earlier*/) const override { return 1; }

    ManualDevice& device;
    std::shared_ptr<bool> set = std::make_shared<bool>(false);
  };

  struct Runner final : Launchable {
    Runner(ManualDevice& owner, Launch what) : device(owner), launch(std::move(what)) {}
    StatusOr<bool> ready() override { return device.compiled; }
    std::size_t scratch_bytes() const override { return 0; }
    const char* method() const override { return "manual"; }
    Status run(Stream stream, const LaunchBuffers& buffers) override {
      RETURN_IF_ERROR(device.launch_error);
      ++device.launches;
      const std::vector inputs(buffers.inputs.begin(), buffers.inputs.end());
      device.post(stream, [this, inputs, out = buffers.output] {
        std::vector<std::byte> scratch(cpu::scratch_bytes(launch));
        cpu::run(launch, {inputs, out, scratch.data()});
        return true;
      });
      return OkStatus();
    }

    ManualDevice& device;
    Launch launch;
  };

  static std::byte* fresh(std::size_t size) {
    return static_cast<std::byte*>(std::memset(std::malloc(size), 0xff, size));
  }

  /// A task gives false if it cannot run yet.
  void post(Stream stream, std::function<bool()> task) {
    streams_.at(static_cast<std::size_t>(stream)).push_back(std::move(task));
  }

  std::size_t capacity_bytes_;
  std::array<std::deque<std::function<bool()>>, kStreamCount> streams_;
};

}  // namespace telemat::testing
