// An engine on a CPU device that the test can freeze, so that jobs stay at the stage they have.
#pragma once

#include <atomic>

#include "server/device/cpu/cpu_device.h"
#include "tests/support/engine_calls.h"
#include "tests/support/programs.h"

namespace telemat::testing {

/// While `frozen` is set, none of its events is reached.
class FreezingDevice final : public Device {
 public:
  FreezingDevice(std::unique_ptr<Device> real, const std::atomic<bool>& frozen)
      : real_(std::move(real)), frozen_(frozen) {}

  DeviceStatus describe() const override { return real_->describe(); }
  const Rates& rates() const override { return real_->rates(); }
  std::size_t capacity_bytes() const override { return real_->capacity_bytes(); }
  StatusOr<Buffer> allocate(std::size_t size) override { return real_->allocate(size); }
  StatusOr<Buffer> allocate_pinned(std::size_t size) override {
    return real_->allocate_pinned(size);
  }
  StatusOr<Buffer> pin(std::span<std::byte> memory) const override { return real_->pin(memory); }
  Status connect(const Device& /*source*/) override { return absl::UnavailableError("alone"); }
  Status copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes) override {
    return real_->copy(stream, to, from, bytes);
  }
  Status copy_from(Stream /*stream*/, std::byte* /*to*/, const Device& /*source*/,
                   const std::byte* /*from*/, std::size_t /*bytes*/) override {
    return absl::UnavailableError("alone");
  }
  StatusOr<std::unique_ptr<Event>> record(Stream stream) override {
    ASSIGN_OR_RETURN(std::unique_ptr<Event> event, real_->record(stream));
    return {std::make_unique<FreezingEvent>(std::move(event), frozen_)};
  }
  Status wait(Stream stream, const Event& event) override {
    return real_->wait(stream, *static_cast<const FreezingEvent&>(event).real);
  }
  std::unique_ptr<Launchable> prepare(const Launch& launch, const Sender& sender) override {
    return real_->prepare(launch, sender);
  }
  void drain() override { real_->drain(); }

 private:
  struct FreezingEvent final : Event {
    FreezingEvent(std::unique_ptr<Event> event, const std::atomic<bool>& flag)
        : real(std::move(event)), frozen(flag) {}
    StatusOr<bool> reached() override { return frozen ? false : real->reached(); }
    double seconds_since(const Event& earlier) const override {
      return real->seconds_since(*static_cast<const FreezingEvent&>(earlier).real);
    }

    std::unique_ptr<Event> real;
    const std::atomic<bool>& frozen;
  };

  std::unique_ptr<Device> real_;
  const std::atomic<bool>& frozen_;
};

class JobsFixture : public ::testing::Test {
 protected:
  /// A completion that may be called once, and what it was given.
  template <class T>
  struct Awaited {
    std::shared_ptr<std::promise<StatusOr<T>>> promise =
        std::make_shared<std::promise<StatusOr<T>>>();
    std::shared_future<StatusOr<T>> future = promise->get_future();

    Completion<T> completion() const {
      return [promise = promise](StatusOr<T> result) { promise->set_value(std::move(result)); };
    }
    bool ready() const { return future.wait_for(Duration{}) == std::future_status::ready; }
    StatusOr<T> get() const {
      if (future.wait_for(std::chrono::seconds{25}) == std::future_status::ready) {
        return future.get();
      }
      return absl::UnknownError("it was never answered");
    }
    /// Without waiting.
    std::string reason_now() const { return ready() ? reason_in(get()) : "unanswered"; }
  };

  struct SentJob : Awaited<JobResult> {
    JobNumber number = 0;
  };

  static constexpr std::size_t kMemoryBytes = std::size_t{16} << 20;
  static inline const TensorType kPair{DType::kInt32, {2}};

  void SetUp() override { open({}); }
  void TearDown() override { frozen_ = false; }

  void open(EngineOptions options) {
    Devices devices = open_cpu_devices(1, kMemoryBytes);
    devices[0] = std::make_unique<FreezingDevice>(std::move(devices[0]), frozen_);
    engine_ = must(Engine::open(std::move(devices), std::move(options)));
    lease_ = open_lease(kTenant);
  }
  std::string open_lease(const Tenant& tenant) {
    return must(engine_->tensors().open_lease(tenant, std::chrono::minutes{10}));
  }
  Jobs& jobs() { return engine_->jobs(); }
  LeasedId id(std::uint64_t number) const { return {lease_, number}; }

  static Input pair_of(std::int32_t value) { return tensor_of<std::int32_t>({value, value}, {2}); }
  static Program sum_of(Input a, Input b, Destination to = Reply{}) {
    return one_node(ElementwiseOp::kAdd, {std::move(a), std::move(b)}, std::move(to));
  }
  /// It waits for `open_gate`.
  Program gated(Destination to = Reply{}) const {
    return sum_of(TensorRef{id(0), kPair}, pair_of(1), std::move(to));
  }
  void open_gate() { must(send({{pair_of(10)}, {}, {{0, id(0)}}}).get()); }

  SentJob send(Program program, Time deadline = Time::max(), const Tenant& tenant = kTenant) {
    SentJob job;
    job.number = jobs().execute(
        {tenant}, {.program = std::move(program), .done = job.completion(), .deadline = deadline});
    return job;
  }
  void drop(const SentJob& job) { jobs().drop(kTenant, job.number); }

  /// Offers the programs to a stream, tagged from 1, and gives those that it took.
  std::vector<SentJob> feed(const FlowRef& flow, const std::vector<Program>& programs,
                            const Tenant& tenant = kTenant) {
    std::vector<SentJob> taken;
    for (const Program& program : programs) {
      const SentJob job;
      JobOrder order{.program = program, .done = job.completion(), .tag = taken.size() + 1};
      if (jobs().feed({tenant}, flow, std::array{&order}, 1) == 0) break;
      taken.push_back(job);
    }
    return taken;
  }

  Awaited<JobView> wait(const std::string& job, Time until = Time::max()) {
    Awaited<JobView> view;
    jobs().wait(kTenant, job, until, view.completion());
    return view;
  }
  Awaited<JobView> cancel(const std::string& job) {
    Awaited<JobView> view;
    jobs().cancel({kTenant}, "", job, view.completion());
    return view;
  }
  std::vector<JobInfo> listed() { return must(jobs().list({kTenant}, false, "", 0)).jobs; }

  static std::int32_t first_of(const SentJob& job) {
    return values_of<std::int32_t>(must(job.get()).items.at(0).tensor.bytes).at(0);
  }
  std::size_t names() { return engine_->status().named_tensors; }
  std::size_t memory_used_bytes() { return engine_->status().devices[0].memory_used_bytes; }

  std::atomic<bool> frozen_ = false;
  std::unique_ptr<Engine> engine_;
  std::string lease_;
};

}  // namespace telemat::testing
