// What reductions and topk share: each tile of each device gives states, which merge as a tree.
#pragma once

#include "server/plan/lowering.h"

namespace telemat {

struct Fold {
  std::vector<bool> reduced;
  TensorType result;              ///< With length 1 on the axes that are reduced.
  std::int64_t state_words = 1;   ///< int64 values for each output.
  std::int64_t result_words = 1;  ///< As Spread::allocate takes them.

  /// Each is to fill a dense `out`: with results if it is to `finish`, and otherwise with states.
  std::function<Launch(const LocalFormula& tile, const Box& box, const View& out, bool finish)>
      launch{};
  /// `rows` has a row of states for each part, in order.
  std::function<void(const View& rows, const View& out, bool finish)> merge{};
};

Spread plan_fold(PlanBuilder& plan, const Formula& input, const Fold& fold);

}  // namespace telemat
