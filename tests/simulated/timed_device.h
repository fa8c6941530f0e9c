// A device that does no arithmetic and keeps a clock of its own, for tests of who gets its time.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "server/device/device.h"
#include "server/plan/estimate.h"

namespace telemat::testing {

/// It runs one launch at a time, to its end: an urgent one if there is any, and otherwise from each
/// stream in turn. Copies take no time. A slice is as long as a GPU's.
class TimedDevice final : public Device {
 public:
  explicit TimedDevice(std::size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Runs the next launch, and says whether there was one.
  bool step() {
    pass_marks();
    auto* stream = &streams_[static_cast<std::size_t>(Stream::kUrgent)];
    for (std::size_t tried = 0; stream->empty() && tried < kStreamCount; ++tried) {
      stream = &streams_[++turn_ % kStreamCount];
    }
    if (stream->empty()) return false;
    clock_seconds += stream->front().seconds;
    used_seconds[stream->front().tenant] += stream->front().seconds;
    stream->pop_front();
    pass_marks();
    return true;
  }

  double clock_seconds = 0;
  std::map<Tenant, double> used_seconds;
  std::map<Tenant, double> slowness;  ///< True time over estimated time; 1 if not given.

  DeviceStatus describe() const override { return {}; }
  const Rates& rates() const override { return kRates; }
  std::size_t capacity_bytes() const override { return capacity_bytes_; }
  StatusOr<Buffer> allocate(std::size_t size_bytes) override {
    return Buffer(new std::byte[size_bytes], std::default_delete<std::byte[]>());
  }
  StatusOr<Buffer> allocate_pinned(std::size_t size_bytes) override { return allocate(size_bytes); }
  StatusOr<Buffer> pin(std::span<std::byte> /*memory*/) const override { return unsupported(); }
  Status connect(const Device& /*source*/) override { return unsupported(); }
  Status copy(Stream, std::byte*, const std::byte*, std::size_t) override { return OkStatus(); }
  Status copy_from(Stream, std::byte*, const Device&, const std::byte*, std::size_t) override {
    return unsupported();
  }
  StatusOr<std::unique_ptr<Event>> record(Stream stream) override {
    auto mark = std::make_unique<TimedMark>();
    streams_.at(static_cast<std::size_t>(stream)).push_back({.mark = mark->time});
    return {std::move(mark)};
  }
  Status wait(Stream /*stream*/, const Event& /*event*/) override { return OkStatus(); }
  std::unique_ptr<Launchable> prepare(const Launch& launch, const Sender& sender) override {
    const double factor = slowness.try_emplace(sender.tenant, 1).first->second;
    return std::make_unique<TimedLaunch>(
        *this, Work{sender.tenant, factor * estimate_seconds(launch, kRates)});
  }
  void drain() override {}

 private:
  static constexpr Rates kRates{
      .memory_bytes_per_second = 1e11, .float32_flops = 1e8, .slice_seconds = 0.004};

  struct Work {
    Tenant tenant{};
    double seconds = 0;
    std::shared_ptr<std::optional<double>> mark{};
  };

  struct TimedMark final : Event {
    StatusOr<bool> reached() override { return time->has_value(); }
    double seconds_since(const Event& earlier) const override {
      return time->value() - static_cast<const TimedMark&>(earlier).time->value();
    }
    std::shared_ptr<std::optional<double>> time = std::make_shared<std::optional<double>>();
  };

  struct TimedLaunch final : Launchable {
    TimedLaunch(TimedDevice& own, Work what) : device(own), work(std::move(what)) {}
    StatusOr<bool> ready() override { return true; }
    std::size_t scratch_bytes() const override { return 0; }
    const char* method() const override { return "timed"; }
    Status run(Stream stream, const LaunchBuffers& /*buffers*/) override {
      device.streams_.at(static_cast<std::size_t>(stream)).push_back(work);
      return OkStatus();
    }
    TimedDevice& device;
    Work work;
  };

  static Status unsupported() { return absl::UnimplementedError("a timed device stands alone"); }

  void pass_marks() {
    for (std::deque<Work>& stream : streams_) {
      for (; !stream.empty() && stream.front().mark != nullptr; stream.pop_front()) {
        *stream.front().mark = clock_seconds;
      }
    }
  }

  std::size_t capacity_bytes_;
  std::array<std::deque<Work>, kStreamCount> streams_;
  std::size_t turn_ = 0;
};

}  // namespace telemat::testing
