// A scheduler on simulated devices, with the uploads and downloads that the engine would do.
#pragma once

#include <deque>
#include <list>

#include "server/scheduler/scheduler.h"
#include "tests/support/programs.h"
#include "tests/support/simulation.h"

namespace telemat::testing {

inline constexpr const char* kRigTenant = "a";

/// A tensor that the scheduler holds.
struct Held {
  TensorType type;
  ValueRef value;
};

/// A program whose inputs may be on the devices.
struct Task {
  std::vector<std::variant<InlineTensor, Scalar, Held>> inputs;
  std::vector<Node> nodes{};
  std::vector<Output> outputs{};  ///< If empty, the last value goes in the reply.
  std::optional<std::uint32_t> device{};
  std::function<void(PlanSetting&)> adjust_setting{};
  std::function<void(Plan&)> adjust_plan{};
  Tenant tenant = kRigTenant;
  std::shared_ptr<JobSignals> signals{};
};

struct Answer {
  std::vector<TensorType> types;  ///< By output.
  std::optional<StatusOr<JobOutcome>> outcome{};
  int times = 0;

  /// These throw unless the job has succeeded.
  const JobReport& report() const;
  std::span<const std::byte> bytes(std::size_t output = 0) const;
  Held held(std::size_t output = 0) const;
  /// "OK", the reason of the failure, or "unanswered".
  std::string reason() const;
};

class Rig {
 public:
  /// Small enough that a relay goes round its ring.
  static constexpr SchedulerOptions kSmallPools{1 << 14, 1 << 18, 1 << 10};

  explicit Rig(Simulation::Options options, const SchedulerOptions& pools = kSmallPools);

  Simulation& simulation() { return simulation_; }
  Scheduler& scheduler() { return *scheduler_; }
  ServerStatus status() const;
  TenantStatus status_of(const Tenant& tenant) const;

  /// Queues the job and advances once. The answer lives as long as the rig, or until `forget`.
  const Answer& submit(const Task& task);
  /// The same, and settles.
  const Answer& run(const Task& task);
  void forget() { answers_.clear(); }
  void forget(const Answer& answer) {
    answers_.remove_if([&](const Answer& each) { return &each == &answer; });
  }

  /// Starts on its way the part of `tensor` in `range`. It arrives as the rig advances.
  void send(const ValueRef& value, const InlineTensor& tensor, ByteRange range);
  Held upload(const InlineTensor& tensor, const Placement& placement = {},
              const Tenant& tenant = kRigTenant);
  std::vector<std::byte> download(const Held& held);

  /// Lets the scheduler do what it can while the streams stand still.
  Pace advance();
  /// Does the next piece of the work that the scheduler has handed to the host, if there is any.
  bool step_host();
  /// Runs until there is nothing left to do.
  void settle();

  /// Destroys the scheduler, to which no value may still refer.
  void stop();

 private:
  struct Piece {
    ValueRef value;
    InlineTensor tensor;
    ByteRange range;
    Scheduler::Chunk chunk;
  };

  Simulation simulation_;
  Devices devices_ = simulation_.open_devices();
  std::size_t chunk_bytes_;
  std::unique_ptr<Scheduler> scheduler_;
  std::deque<std::function<void()>> host_work_;
  std::vector<Piece> staged_;
  std::list<Answer> answers_;
};

}  // namespace telemat::testing
