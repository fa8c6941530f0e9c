#include "tests/support/simulation.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "kernels/cpu/kernels.h"
#include "tests/support/launch_rules.h"

namespace telemat::testing {
namespace {

/// Only a map may write what it reads, and only each element onto itself.
bool may_overwrite(const Launch& launch, const Layout& input) {
  const Layout& output = launch.output;
  return std::holds_alternative<MapKernel>(launch.kernel) && input.role == Role::kElements &&
         input.element_bytes() == output.element_bytes() && input.offset == output.offset &&
         input.strides == output.strides;
}

}  // namespace

class Simulation::Mark final : public Event {
 public:
  Mark(Simulation* simulation, std::size_t owner, RaceDetector::Moment when)
      : device(owner), moment(std::move(when)), simulation_(simulation) {}

  StatusOr<bool> reached() override {
    RETURN_IF_ERROR(simulation_->attempt(Call::kPoll));
    RETURN_IF_ERROR(simulation_->fault_);
    if (*passed) simulation_->races_.observe(moment);
    return *passed || simulation_->hasty_events;
  }

  double seconds_since(const Event& earlier) const override {
    if (static_cast<const Mark&>(earlier).device != device) {
      simulation_->races_.report("events of two devices are timed against each other");
    }
    return 1;
  }

  const std::size_t device;
  const RaceDetector::Moment moment;  ///< Empty if it was never recorded.
  const std::shared_ptr<bool> passed = std::make_shared<bool>(false);

 private:
  Simulation* simulation_;
};

class SimulatedDevice final : public Device {
 public:
  using Call = Simulation::Call;

  SimulatedDevice(Simulation& simulation, std::size_t index)
      : simulation_(simulation), index_(index) {}

  DeviceStatus describe() const override { return {.backend = "simulated"}; }
  const Rates& rates() const override { return simulation_.options_.rates; }
  std::size_t capacity_bytes() const override { return simulation_.options_.capacity_bytes; }

  StatusOr<Buffer> allocate(std::size_t size) override {
    RETURN_IF_ERROR(simulation_.attempt(Call::kAllocate));
    return simulation_.allocate(size, index_);
  }

  StatusOr<Buffer> allocate_pinned(std::size_t size) override {
    return simulation_.allocate(size, std::nullopt);
  }

  StatusOr<Buffer> pin(std::span<std::byte> memory) const override {
    simulation_.races_.allocate(memory.data(), memory.size(), std::nullopt);
    return Buffer(memory.data(),
                  [&races = simulation_.races_](std::byte* start) { races.free(start); });
  }

  Status connect(const Device& source) override {
    if (has_flaw(source, Simulation::Flaw::kMissing)) return absl::UnavailableError("no link");
    simulation_.connected_.insert(link_from(source));
    return OkStatus();
  }

  Status copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes) override {
    return copy(stream, {to, {{0, bytes}}, index_, true}, {from, {{0, bytes}}, index_, true},
                false);
  }

  Status copy_from(Stream stream, std::byte* to, const Device& source, const std::byte* from,
                   std::size_t bytes) override {
    if (!simulation_.connected_.contains(link_from(source))) {
      races().report("an access reaches memory that it has no link to");
    }
    return copy(stream, {to, {{0, bytes}}, index_}, {from, {{0, bytes}}, link_from(source).first},
                has_flaw(source, Simulation::Flaw::kCorrupting));
  }

  StatusOr<std::unique_ptr<Event>> record(Stream stream) override {
    auto event =
        std::make_unique<Simulation::Mark>(&simulation_, index_, races().record(number(stream)));
    post(stream, [passed = event->passed] { return *passed = true; });
    return {std::move(event)};
  }

  Status wait(Stream stream, const Event& event) override {
    const auto& mark = static_cast<const Simulation::Mark&>(event);
    if (mark.moment.empty()) {
      races().report("a wait is on an event that is not recorded");
    } else if (simulation_.attempt(Call::kWait).ok()) {
      races().wait(number(stream), mark.moment);
      post(stream, [passed = mark.passed] { return *passed; });
    }
    return OkStatus();
  }

  std::unique_ptr<Launchable> prepare(const Launch& launch, const Sender& /*sender*/) override {
    if (const char* flaw = flaw_of(launch)) races().report(flaw);
    return std::make_unique<Runner>(*this, launch);
  }

  void drain() override {
    for (std::size_t i = 0; i < kStreamCount; ++i) {
      while (!simulation_.streams_[number(static_cast<Stream>(i))].empty() && simulation_.step()) {
      }
      races().observe(races().record(number(static_cast<Stream>(i))));
    }
  }

 private:
  /// Its scratch is only a token, to be checked: the kernels' own would not fit a tiny device.
  struct Runner final : Launchable {
    Runner(SimulatedDevice& owner, Launch what) : device(owner), launch(std::move(what)) {}
    StatusOr<bool> ready() override { return device.simulation_.compiled; }
    std::size_t scratch_bytes() const override {
      return std::holds_alternative<MapKernel>(launch.kernel) ? 0 : 8;
    }
    const char* method() const override { return "simulated"; }
    Status run(Stream stream, const LaunchBuffers& buffers) override {
      return device.run(stream, launch, buffers, scratch_bytes());
    }

    SimulatedDevice& device;
    Launch launch;
  };

  RaceDetector& races() { return simulation_.races_; }
  std::size_t number(Stream stream) const {
    return index_ * kStreamCount + static_cast<std::size_t>(stream);
  }
  void post(Stream stream, Simulation::Task task) {
    simulation_.streams_[number(stream)].push_back(std::move(task));
  }

  std::pair<std::size_t, std::size_t> link_from(const Device& source) const {
    return {static_cast<const SimulatedDevice&>(source).index_, index_};
  }

  bool has_flaw(const Device& source, Simulation::Flaw flaw) const {
    const auto found = simulation_.options_.flaws.find(link_from(source));
    return found != simulation_.options_.flaws.end() && found->second == flaw;
  }

  Status copy(Stream stream, const RaceDetector::Access& to, const RaceDetector::Access& from,
              bool corrupt) {
    RETURN_IF_ERROR(simulation_.attempt(Call::kCopy));
    if (!races().read(number(stream), from) || !races().write(number(stream), to))
      return OkStatus();
    post(stream, [target = const_cast<std::byte*>(to.start), source = from.start,
                  size = to.bytes[0].size_bytes, corrupt] {
      std::memcpy(target, source, size);
      if (corrupt) target[size / 2] ^= std::byte{4};
      return true;
    });
    return OkStatus();
  }

  Status run(Stream stream, const Launch& launch, const LaunchBuffers& buffers,
             std::size_t scratch) {
    RETURN_IF_ERROR(simulation_.attempt(Call::kLaunch));
    simulation_.launches_.push_back({stream, launch});
    const auto touch = [&](auto how, const std::byte* buffer, const Footprint& bytes) {
      if (reinterpret_cast<std::uintptr_t>(buffer) % kBufferAlignment != 0)
        races().report("a buffer is not aligned");
      return (races().*how)(number(stream), {buffer, bytes, index_, true});
    };
    const Footprint written = output_footprint(launch);
    bool sound =
        scratch == 0 || races().write(number(stream), {buffers.scratch, {{0, scratch}}, index_});
    for (std::size_t i = 0; i < launch.inputs.size(); ++i) {
      const Footprint read = input_footprint(launch, i);
      sound = sound && touch(&RaceDetector::read, buffers.inputs[i], read);
      if (buffers.inputs[i] == buffers.output && overlap(read, written) &&
          !may_overwrite(launch, launch.inputs[i])) {
        races().report("a kernel overwrites what it has yet to read");
      }
    }
    if (const auto* product = std::get_if<ProductKernel>(&launch.kernel);
        product != nullptr && product->accumulate) {
      sound = sound && touch(&RaceDetector::read, buffers.output, written);
    }
    if (!sound || !touch(&RaceDetector::write, buffers.output, written)) return OkStatus();
    post(stream, [launch, inputs = std::vector(buffers.inputs.begin(), buffers.inputs.end()),
                  out = buffers.output] {
      std::vector<std::byte> own(cpu::scratch_bytes(launch));
      cpu::run(launch, {inputs, out, own.data()});
      return true;
    });
    return OkStatus();
  }

  Simulation& simulation_;
  std::size_t index_;
};

Simulation::Simulation(Options options)
    : options_(std::move(options)),
      random_(options_.seed),
      races_(options_.devices * kStreamCount),
      streams_(options_.devices * kStreamCount),
      speeds_(streams_.size()),
      allocated_(options_.devices) {
  // Speeds far apart let some streams run well ahead of others.
  for (double& speed : speeds_) speed = std::ldexp(1, static_cast<int>(random_() % 10));
}

Devices Simulation::open_devices() {
  Devices devices;
  for (std::size_t i = 0; i < options_.devices; ++i)
    devices.push_back(std::make_unique<SimulatedDevice>(*this, i));
  return devices;
}

bool Simulation::step() {
  // A race with exponential times: the streams are tried in the order in which they finish it.
  std::vector<std::pair<double, std::size_t>> order;
  for (std::size_t i = 0; i < streams_.size(); ++i) {
    if (!streams_[i].empty())
      order.emplace_back(std::exponential_distribution(speeds_[i])(random_), i);
  }
  std::ranges::sort(order);
  const auto moved = std::ranges::find_if(
      order, [&](const auto& entry) { return streams_[entry.second].front()(); });
  if (moved == order.end()) return false;
  streams_[moved->second].pop_front();
  return true;
}

void Simulation::run_all() {
  while (step()) {
  }
}

std::unique_ptr<Event> Simulation::unrecorded_event() {
  return std::make_unique<Mark>(nullptr, 0, RaceDetector::Moment{});
}

std::size_t Simulation::allocated_bytes() const {
  return std::accumulate(allocated_.begin(), allocated_.end(), std::size_t{0});
}

Status Simulation::attempt(Call call) {
  const auto planned = failures_.find(call);
  if (planned == failures_.end() || planned->second.first-- > 0) return OkStatus();
  Status failure = failures_.extract(planned).mapped().second;
  if (has_reason(failure, reason::kDeviceFault)) fault_ = failure;
  return failure;
}

Buffer Simulation::allocate(std::size_t size, std::optional<std::size_t> device) {
  void* fresh = nullptr;
  if (posix_memalign(&fresh, kBufferAlignment, size) != 0) throw std::bad_alloc();
  std::memset(fresh, 0xa5, size);
  races_.allocate(static_cast<std::byte*>(fresh), size, device);
  if (device) allocated_[*device] += size;
  if (device && allocated_[*device] > options_.capacity_bytes)
    races_.report("a device is over its capacity");
  return {static_cast<std::byte*>(fresh), [this, size, device](std::byte* memory) {
            if (device) allocated_[*device] -= size;
            races_.free(memory);
            std::shared_ptr<std::byte> owner(memory, std::free);
            if (!violations().empty()) quarantine_.push_back(std::move(owner));
          }};
}

}  // namespace telemat::testing
