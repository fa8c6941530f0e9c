// A result that several devices each have a share in, merged in a fixed order.
#pragma once

#include "server/plan/spread.h"

namespace telemat {

struct Partials {
  TensorType result;                 ///< It has at least one axis.
  std::vector<std::size_t> devices;  ///< By part.
  DType dtype = DType::kInt64;       ///< A part gives `words` of these for each element.
  std::int64_t words = 1;
  std::int64_t result_words = 1;  ///< As Spread::allocate takes them.

  /// The work by which a part fills `out` for a box of the result. `out` is dense, on the part's
  /// device, and has the box's shape with the last axis `words` times as long.
  std::function<Work(std::size_t part, const Box& box, const View& out)> compute;
  /// Fills `out`, which is dense, from `rows`, which has a row for each part.
  std::function<void(const View& rows, const View& out)> merge;
};

/// The type that holds a part of a sum without rounding it more than the whole would be.
DType sum_dtype(DType result);

/// Partials::merge for parts that add up to the result.
void add_rows(PlanBuilder& plan, const View& rows, const View& out);

/// How many terms `sum_terms` adds at once, and so holds for each level of its tree.
inline constexpr std::int64_t kSumFanIn = 4;

/// Fills `out`, which may have gaps, with the sum of `count` terms on its device, added as a tree.
/// `term` fills a dense view of that shape, whose dtype is the sum_dtype unless it is the only one.
void sum_terms(PlanBuilder& plan, std::int64_t count, const View& out,
               const std::function<void(std::int64_t index, const View& into)>& term);

/// Whether the parts compute all of the result at once. Otherwise they go panel by panel.
bool is_one_panel(const PlanSetting& setting, const Partials& partials);

/// A small result is left on the job's home device, and a large one is shared among the parts'.
Spread merge_partials(PlanBuilder& plan, const Partials& partials);

}  // namespace telemat
