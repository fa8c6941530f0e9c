#pragma once

#include <map>
#include <tuple>

#include "server/plan/plan.h"
#include "telemat/explanation.h"

namespace telemat {

/// Gathers a plan's kernels and copies, step by step. The devices are left to the caller, who knows
/// their scratch and their room.
class Explainer {
 public:
  /// Takes the plan's next step, with the backend's word for it if it launches.
  void add(const Plan& plan, const char* method);
  std::size_t steps() const { return steps_; }
  Explanation result(const Plan& plan) const;

 private:
  using Key = std::tuple<std::size_t, std::string, std::vector<std::string>, TensorType>;

  Explanation explanation_;
  std::map<Key, std::size_t> places_;
  std::size_t names_ = 0;
  std::size_t steps_ = 0;
};

}  // namespace telemat
