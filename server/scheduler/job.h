#pragma once

#include <deque>
#include <memory>
#include <variant>
#include <vector>

#include "core/clock.h"
#include "core/request.h"
#include "server/plan/plan.h"
#include "server/scheduler/budget.h"
#include "server/scheduler/staging.h"
#include "server/scheduler/value.h"

namespace telemat {

struct JobOutcome {
  struct Output {
    ValueRef value{};                            ///< If its buffer is kept or was resident.
    std::shared_ptr<const std::string> bytes{};  ///< If it was copied out.
  };
  std::vector<Output> outputs;
  JobReport report;
};

struct JobRequest {
  /// What the scheduler needs of each program input; nothing for a scalar.
  using Input = std::variant<std::monostate, InlineTensor, ValueRef>;

  Tenant tenant;
  Plan plan;
  std::vector<Input> inputs;
  Time accepted;
  Completion<JobOutcome> done;
};

/// One plan's progress on one device: it prepares, is given its memory, and then queues and
/// retires steps in order. An error returned from a method means that the device is lost; the
/// job's own errors go to its completion.
class Job {
 public:
  Job(Device& device, std::size_t device_index, JobRequest request);

  const Tenant& tenant() const { return request_.tenant; }
  double estimated_seconds() const { return request_.plan.seconds; }

  /// Whether its kernels are ready, or it has failed. The sizes are known from then on.
  StatusOr<bool> prepared();
  std::size_t device_bytes() const;
  std::size_t pinned_bytes() const { return pinned_bytes_; }

  void start(Reservation memory, std::unique_ptr<Staging> pinned, Stream compute);
  Stream stream() const { return compute_; }

  /// Queues the next step if its blocks are present and its memory is free, and says whether it
  /// did. It may take more from `spare`, if given, so as not to wait for earlier steps' memory.
  StatusOr<bool> queue_step(Time now, Budget* spare);
  Status retire_steps();
  std::size_t queued_steps() const { return queued_.size(); }
  double queued_seconds() const { return queued_seconds_; }

  /// Stops queuing steps. The job ends once those on the device have finished.
  void fail(const Status& status) { failure_.Update(status); }
  bool failed() const { return !failure_.ok(); }

  /// Whether an input is still being uploaded.
  bool awaits_bytes() const;

  /// Whether nothing is queued and there is no more to do.
  bool finished();

  /// Calls the completion, unless that has been done.
  void answer(Time now);

 private:
  struct QueuedStep {
    Stream stream;
    std::unique_ptr<Event> start{};
    std::unique_ptr<Event> end{};
  };

  const ValueRef* resident(BufferId buffer) const;
  std::byte* address(BufferId buffer) const;
  bool inputs_present(const Step& step);
  StatusOr<bool> allocate(BufferId buffer, Budget* spare);
  Status allocate(std::size_t size_bytes, Allocation& into);
  Status run(StepId id, Stream stream);
  void release(const Region& region);
  JobOutcome outcome(Time now);

  Device& device_;
  std::size_t device_index_;
  JobRequest request_;
  Status failure_;

  std::vector<std::unique_ptr<Launchable>> launchables_;  ///< By step.
  std::vector<std::size_t> pinned_offsets_;               ///< By step.
  std::size_t prepared_steps_ = 0;
  std::size_t scratch_bytes_ = 0;
  std::size_t pinned_bytes_ = 0;

  Reservation unspent_;
  Allocation scratch_;
  std::vector<Allocation> buffers_;
  std::vector<std::size_t> uses_left_;  ///< By buffer.
  std::unique_ptr<Staging> pinned_;
  Stream compute_ = Stream::kCompute0;

  StepId retired_ = 0;
  std::deque<QueuedStep> queued_;  ///< The steps from `retired_` on.
  double queued_seconds_ = 0;
  std::optional<Time> started_;
  JobReport report_;
};

}  // namespace telemat
