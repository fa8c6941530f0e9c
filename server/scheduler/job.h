#pragma once

#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "server/scheduler/job_memory.h"
#include "server/scheduler/stall.h"

namespace telemat {

/// What is queued on a device and not yet retired.
struct Backlog {
  std::size_t steps = 0;
  double seconds = 0;
};

/// A job's steps on one device. They are queued in the plan's order, each kind on its own stream.
struct Lane {
  struct Queued {
    StepId id = 0;
    std::unique_ptr<Event> start{};
  };

  std::size_t queued_steps() const;

  DeviceState& state;
  Share& share;
  std::uint64_t place = 0;  ///< Among its connection's; the least goes first.
  double turn_seconds = 0;  ///< What it has queued in its present turn.
  Reservation load{};
  Stream compute = Stream::kCompute0;
  std::span<const StepId> steps{};
  std::size_t next = 0;  ///< In `steps`.
  /// By the index of the steps' action.
  std::array<std::list<Queued>, std::variant_size_v<decltype(Step::action)>> queued{};
  Backlog launches{};
  Backlog peer_copies{};
  double compute_seconds = 0;
  double transfer_seconds = 0;
};

/// One plan's progress: it prepares, is given its memory, and then queues and retires steps. The
/// lanes go at their own pace. The earliest step of the plan that is not queued can always go once
/// those before it have retired, so they never wait for each other in a ring. An error returned
/// from a method means that a device is lost; the job's own errors go to its completion.
class Job {
 public:
  /// What the queue knows of a job apart from its plan.
  struct Ticket {
    std::uint64_t number = 0;  ///< In order of arrival, from 1; 0 for a replica's.
    bool replica = false;      ///< It is the server's own, and is not counted among the clients'.
    int misplacements = 0;     ///< How many earlier plans of it found no room.
    std::vector<std::size_t> rooms{};  ///< The devices', when it was placed.
    /// If spilling could not make room for it, the number of the last job that had arrived then.
    std::uint64_t cornered_at = 0;
    std::vector<std::weak_ptr<Value>> uploads{};  ///< Its tenant's that were unfinished then.
    bool waits_for_quota = false;
  };

  /// What it holds while tensors are moved for it. See Swapper.
  struct Turn {
    std::vector<Reservation> devices{};
    std::vector<Value::Use> inputs{};
    std::vector<ValueRef> twins{};  ///< Of the inputs that it has called back.
  };

  Job(Fleet& fleet, JobRequest request, PlanRef plan, Ticket ticket);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Plan& plan() const { return plan_; }
  const PlanRef& prepared_plan() const { return prepared_; }
  /// Null unless its true plan is still being made.
  const Placing* placing() const { return request_.placing.get(); }
  bool explains() const { return request_.explain; }
  std::uint32_t merged_jobs() const { return request_.merged_jobs; }
  int priority() const { return request_.priority; }
  Account& account() const { return account_; }
  Account::Connection& connection() const { return connection_; }
  const Ticket& ticket() const { return ticket_; }
  Ticket& ticket() { return ticket_; }
  std::optional<Turn>& turn() { return turn_; }
  const JobMemory& memory() const { return memory_; }
  /// In order of devices. The home has one even if it has no steps.
  std::vector<Lane>& lanes() { return lanes_; }
  const std::vector<Lane>& lanes() const { return lanes_; }

  /// Whether its kernels are ready, or it has failed. The sizes are known from then on.
  StatusOr<bool> prepared();
  /// Whether every input has its memory, or one has failed.
  bool inputs_placed();
  std::size_t pinned_bytes() const { return prepared_->pinned_bytes(); }

  /// Takes all its memory or none, and says which.
  StatusOr<bool> start(Replicas& replicas);
  /// For a job that has not started. Nothing else may be done with it afterwards.
  JobRequest withdraw() { return std::move(request_); }

  /// Null if the lane has no step that could be queued now, memory aside.
  const Step* next_step(const Lane& lane);
  /// Queues that step if its memory is free, and says whether it did. It may take `more` than its
  /// reservation, so as not to wait for earlier steps' memory.
  StatusOr<bool> queue_step(Lane& lane, Time now, bool more);
  Status retire_steps();
  bool has_queued_steps() const { return queued_ > 0; }
  /// Starts afresh whenever a step retires.
  Stall& stall() { return stall_; }
  /// Whether another thread is copying its operands into its pinned memory.
  bool is_staging() const { return staging_ != nullptr && *staging_; }

  /// Stops queuing steps. The job ends once those on the devices have finished.
  void fail(const Status& status) { failure_.Update(status); }
  /// Fails it if its owner has said to stop.
  void heed() {
    if (request_.signals != nullptr) fail(request_.signals->stop);
  }
  /// Fails it if an input has failed.
  void fail_with_inputs();
  bool failed() const { return !failure_.ok(); }

  /// Whether it has steps or an input on `device`.
  bool involves(std::size_t device) const;

  /// Whether an input is still being uploaded.
  bool awaits_bytes() const;

  /// Whether nothing is queued and there is no more to do.
  bool finished();

  /// Calls the completion, unless that has been done.
  void answer(Time now);

 private:
  struct Progress {
    bool begun = false;
    std::unique_ptr<Event> end{};  ///< While it is queued.
  };

  Status unless_fault(const Status& status);
  Stream stream_of(const Step& step) const;
  std::byte* pinned_at(std::size_t offset) const { return pinned_->bytes().data() + offset; }
  std::span<std::byte> marks() const;
  void stage_operands();
  Status wait_for_writers(const Step& step);
  Status run(StepId id);
  void retire(Lane& lane, const Lane::Queued& queued);
  void show_rows(const Step& step);
  Explanation explanation() const;
  JobOutcome outcome(Time now);

  Fleet& fleet_;
  JobRequest request_;
  Account& account_;
  Account::Connection& connection_;
  PlanRef prepared_;
  const Plan& plan_;
  Ticket ticket_;
  Status failure_;

  std::vector<Lane> lanes_;
  std::vector<Progress> progress_;  ///< By step.
  std::size_t placed_inputs_ = 0;
  mutable bool inputs_whole_ = false;  ///< Once true, it stays so, and no input can fail.
  JobMemory memory_;
  std::optional<Turn> turn_;
  std::unique_ptr<Staging> pinned_;
  std::shared_ptr<std::atomic<bool>> staging_;  ///< Null unless another has been given the copies.

  std::size_t queued_ = 0;
  std::size_t retired_ = 0;
  Stall stall_;
  std::optional<Time> started_;
  JobReport report_;
};

}  // namespace telemat
