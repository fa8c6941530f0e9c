// Assembles a plan step by step, and keeps its edges, times and memory right.
#pragma once

#include <vector>

#include "core/rates.h"
#include "server/plan/plan.h"

namespace telemat {

/// A tensor seen through strides in a buffer of the plan.
struct View {
  BufferId buffer = 0;
  TensorType type;
  Shape strides;
};

class PlanBuilder {
 public:
  explicit PlanBuilder(const Rates& rates) : rates_(rates) {}

  /// A dense view of a new buffer.
  View allocate(const TensorType& type);
  View resident(std::size_t input, const TensorType& type);
  View copy_in(std::size_t input, const TensorType& type);

  /// Adds `launch`, in slices if it is long.
  void launch(const Launch& launch, const std::vector<BufferId>& inputs, BufferId output);

  /// Declares the program's next output, which is all of `buffer`.
  void output(BufferId buffer, bool kept);

  std::size_t steps() const { return plan_.steps.size(); }
  double seconds() const { return plan_.seconds; }
  Plan finish() &&;

 private:
  void add(Step step);

  Rates rates_;
  Plan plan_;
  std::vector<std::optional<StepId>> last_writer_;
};

}  // namespace telemat
