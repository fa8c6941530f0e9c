#include "server/plan/streaming.h"

#include <algorithm>

#include "core/shape.h"
#include "server/plan/bookkeeping.h"
#include "server/plan/estimate.h"

namespace telemat {
namespace {

/// A product's piece has an output element for each of Rates::piece_bytes, to fill the device,
/// unless it would then need more than this many times as much of the operand.
constexpr std::int64_t kLargestPieceFactor = 8;

/// Libraries give narrower products to kernels whose order of sums follows the number of rows. They
/// run at the speed of memory, so an early start would gain them nothing.
constexpr std::int64_t kNarrowestCutProduct = 32;

bool is_product(const Launch& launch) {
  return std::holds_alternative<ProductKernel>(launch.kernel);
}

bool regions_meet(const Region& a, const Region& b) {
  return a.buffer == b.buffer && a.bytes.offset < b.bytes.end() && b.bytes.offset < a.bytes.end();
}

bool writes_what_it_reads(const Step& writer, const Step& reader) {
  return writer.write && std::ranges::any_of(reader.reads, [&](const Region& read) {
           return regions_meet(*writer.write, read);
         });
}

/// The writers of a buffer keep their order, so that its first rows are final first.
bool must_follow(const Step& later, const Step& earlier) {
  return writes_what_it_reads(earlier, later) || writes_what_it_reads(later, earlier) ||
         (later.write && earlier.write && later.write->buffer == earlier.write->buffer);
}

/// The steps in their new order.
std::vector<StepId> hoisted_order(const Plan& plan, const std::vector<bool>& streamed) {
  const auto is_streamed = [&](const Region& region) { return streamed[region.buffer]; };
  const auto is_intermediate = [&](const Region& region) {
    return is_streamed(region) && !plan.buffers[region.buffer].resident;
  };
  std::vector<StepId> order;
  for (StepId id = 0; id < plan.steps.size(); ++id) {
    const Step& step = plan.steps[id];
    auto place = order.end();
    if (std::holds_alternative<Launch>(step.action) && is_streamed(*step.write) &&
        std::ranges::any_of(step.reads, is_intermediate)) {
      // An inline operand's copy waits for nothing, so it moves up with the launch.
      std::vector<StepId> copies;
      for (; place != order.begin(); --place) {
        const Step& earlier = plan.steps[place[-1]];
        if (!must_follow(step, earlier)) continue;
        if (!std::holds_alternative<CopyIn>(earlier.action)) break;
        copies.push_back(place[-1]);
      }
      place = std::stable_partition(
          place, order.end(), [&](StepId other) { return std::ranges::count(copies, other) > 0; });
    }
    order.insert(place, id);
  }
  return order;
}

}  // namespace

std::int64_t bytes_per_row(const Launch& launch, std::size_t input) {
  const Layout& layout = launch.inputs[input];
  if (is_product(launch)) {
    if (input != 0 || launch.shape.size() != 3 || launch.shape[1] < kNarrowestCutProduct) return 0;
  } else if (!std::holds_alternative<MapKernel>(launch.kernel) || launch.shape.empty()) {
    return 0;
  }
  if (layout.role != Role::kElements) return 0;
  Shape row = launch.shape;
  row[0] = 1;
  const std::int64_t step = layout.strides[0] * layout.element_bytes();
  return static_cast<std::int64_t>(footprint(layout, row).size_bytes) <= step ? step : 0;
}

std::vector<Tile> row_pieces(const Launch& launch, std::int64_t row_bytes, std::int64_t most,
                             const Rates& rates) {
  const auto least = static_cast<std::int64_t>(rates.piece_bytes);
  const std::int64_t length = launch.shape[0];
  std::int64_t rows = std::max(ceil_div(least, row_bytes), length / most);
  if (is_product(launch)) {
    rows = std::max(
        rows, std::min(ceil_div(least, launch.shape[1]), kLargestPieceFactor * least / row_bytes));
  }
  const std::int64_t granule = is_product(launch) ? kGranule : granule_for(rows);
  const std::int64_t granules = length / granule;
  const std::int64_t count = std::clamp<std::int64_t>(granules / ceil_div(rows, granule), 1, most);
  std::vector<Tile> pieces;
  for (std::int64_t i = 1, first = 0; i <= count; ++i) {
    const std::int64_t end = i == count ? length : granules * i / count * granule;
    pieces.push_back({first, end - first});
    first = end;
  }
  return pieces;
}

void mark_whole_rows(Launch& launch, std::int64_t most, const Rates& rates) {
  if (!is_product(launch)) return;
  const std::int64_t row_bytes = bytes_per_row(launch, 0);
  if (row_bytes > 0 && row_pieces(launch, row_bytes, most, rates).size() > 1) {
    std::get<ProductKernel>(launch.kernel).whole_rows = launch.shape[0];
  }
}

void hoist_streamed_steps(Plan& plan, const std::vector<bool>& streamed) {
  if (plan.steps.size() > kMostStreamedSteps) return;
  const std::vector<StepId> order = hoisted_order(plan, streamed);
  if (std::ranges::is_sorted(order)) return;
  Plan hoisted = plan;
  for (StepId id = 0; id < order.size(); ++id) hoisted.steps[id] = plan.steps[order[id]];
  // Even a lower peak could change whether the job is spread, and so the order of its sums.
  if (std::ranges::equal(demands_of(hoisted), demands_of(plan), {}, &Demand::peak_bytes,
                         &Demand::peak_bytes)) {
    plan = std::move(hoisted);
  }
}

}  // namespace telemat
