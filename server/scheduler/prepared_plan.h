#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "server/plan/explain.h"
#include "server/scheduler/fleet.h"

namespace telemat {

inline std::size_t estimated_nanoseconds(const Step& step) {
  return static_cast<std::size_t>(step.seconds * 1e9);
}

/// A plan with all that jobs of it have in common: its kernels, and where its bytes lie in a job's
/// pinned memory. Any number of jobs may run it, at the same time too.
class PreparedPlan {
 public:
  /// Any thread may make one. With a `turn`, which must outlive it, the work on its kernels is done
  /// a few steps at a time: once for each value of that counter.
  explicit PreparedPlan(Plan plan, const std::uint64_t* turn = nullptr);

  const Plan& plan() const { return plan_; }
  /// Roughly what it takes of the host's memory, with its kernels.
  std::size_t host_bytes() const { return host_bytes_; }
  const std::vector<StepId>& steps_on(std::size_t device) const { return steps_[device]; }
  /// The sum of their estimates, each as `estimated_nanoseconds` gives it.
  std::size_t nanoseconds_on(std::size_t device) const { return nanoseconds_[device]; }
  /// The steps that copy parts of the reply out, in order.
  const std::vector<StepId>& reply_copies() const { return reply_copies_; }
  /// By buffer.
  const std::vector<std::size_t>& uses() const { return uses_; }

  std::size_t pinned_bytes() const { return pinned_bytes_; }
  /// Where each inline operand that is read goes, by input. They come to `operand_bytes`.
  const std::map<std::size_t, std::size_t>& operand_offsets() const { return operand_offsets_; }
  std::size_t operand_bytes() const { return operand_bytes_; }
  /// For a step that copies in or out.
  std::size_t step_offset(StepId step) const { return step_offsets_[step]; }
  /// For a buffer that is used in place.
  std::size_t buffer_offset(BufferId buffer) const { return buffer_offsets_[buffer]; }
  /// Of LaunchBuffers::marks, if any launch sets them.
  std::optional<std::size_t> marks_offset() const { return marks_offset_; }

  /// Starts on the kernels, in `sender`'s turn. False if an earlier job has done so.
  bool prepare(Fleet& fleet, const Sender& sender);
  /// Never waits. What follows is known once it has returned true.
  StatusOr<bool> ready(bool with_explanation = false);
  /// A kernel could not be made, which another attempt may cure.
  bool spoiled() const { return spoiled_; }

  /// Null unless the step is a launch.
  Launchable* launchable(StepId step) const { return launchables_[step].get(); }
  /// A device's launches share one stream, so they share one scratch buffer.
  std::size_t scratch_bytes(std::size_t device) const { return scratch_bytes_[device]; }
  /// Those that no mark tells of.
  const std::vector<std::string>& methods() const { return methods_; }
  /// If `ready` was asked for it. It lists no devices.
  Explanation explanation() const { return explainer_->result(plan_); }

  /// Frees a few steps of a plan that no job has. Says whether the rest is quick to destroy.
  bool take_apart();

 private:
  std::size_t take_pinned(std::size_t size_bytes, std::size_t alignment);
  std::size_t portion() const;
  void begin_launches();
  StatusOr<bool> collect_launches();
  bool explain_steps();

  Plan plan_;
  const std::uint64_t* turn_;
  std::vector<std::vector<StepId>> steps_;
  std::vector<std::size_t> nanoseconds_;
  std::vector<StepId> reply_copies_;
  std::vector<std::size_t> uses_;
  std::size_t host_bytes_ = 0;
  std::size_t pinned_bytes_ = 0;
  std::size_t operand_bytes_ = 0;
  std::map<std::size_t, std::size_t> operand_offsets_;
  std::vector<std::size_t> step_offsets_;
  std::vector<std::size_t> buffer_offsets_;
  std::optional<std::size_t> marks_offset_;

  Fleet* fleet_ = nullptr;  ///< Set by the first job, as is the sender.
  Sender sender_;
  std::uint64_t last_turn_ = 0;
  bool spoiled_ = false;
  std::size_t begun_steps_ = 0;
  std::size_t ready_steps_ = 0;
  std::vector<std::unique_ptr<Launchable>> launchables_;
  std::vector<std::size_t> scratch_bytes_;
  std::vector<std::string> methods_;
  std::unique_ptr<Explainer> explainer_;
};

using PlanRef = std::shared_ptr<PreparedPlan>;

}  // namespace telemat
