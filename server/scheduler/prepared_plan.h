#pragma once

#include <map>
#include <memory>
#include <vector>

#include "server/scheduler/fleet.h"

namespace telemat {

/// A plan with all that jobs of it have in common: its kernels, and where its bytes lie in a job's
/// pinned memory. Any number of jobs may run it, at the same time too.
class PreparedPlan {
 public:
  explicit PreparedPlan(Plan plan);

  const Plan& plan() const { return plan_; }
  const std::vector<StepId>& steps_on(std::size_t device) const { return steps_[device]; }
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

  /// Starts on the kernels, in `sender`'s turn. False if an earlier job has done so.
  bool prepare(Fleet& fleet, const Sender& sender);
  /// Never waits. What follows is known once it has returned true.
  StatusOr<bool> ready();
  /// A kernel could not be made, which another attempt may cure.
  bool spoiled() const { return spoiled_; }

  /// Null unless the step is a launch.
  Launchable* launchable(StepId step) const { return launchables_[step].get(); }
  /// A device's launches share one stream, so they share one scratch buffer.
  std::size_t scratch_bytes(std::size_t device) const { return scratch_bytes_[device]; }
  const std::vector<std::string>& methods() const { return methods_; }

 private:
  std::size_t take_pinned(std::size_t size_bytes, std::size_t alignment);

  Plan plan_;
  std::vector<std::vector<StepId>> steps_;
  std::vector<std::size_t> uses_;
  std::size_t pinned_bytes_ = 0;
  std::size_t operand_bytes_ = 0;
  std::map<std::size_t, std::size_t> operand_offsets_;
  std::vector<std::size_t> step_offsets_;
  std::vector<std::size_t> buffer_offsets_;

  bool begun_ = false;
  bool spoiled_ = false;
  std::size_t ready_steps_ = 0;
  std::vector<std::unique_ptr<Launchable>> launchables_;
  std::vector<std::size_t> scratch_bytes_;
  std::vector<std::string> methods_;
};

using PlanRef = std::shared_ptr<PreparedPlan>;

}  // namespace telemat
