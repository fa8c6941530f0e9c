#include "server/plan/long_product.h"

#include <algorithm>

#include "core/limbs.h"
#include "server/plan/lowering.h"
#include "server/plan/partials.h"
#include "server/plan/tiling.h"

namespace telemat {
namespace {

/// No matrix is cut along an axis that is this short, so a small product stays whole.
constexpr std::int64_t kLongestUncutAxis = 64;

/// More would make the plan too long.
constexpr std::int64_t kMostLimbTiles = 1 << 15;

ProductKernel& kernel_of(Launch& product) { return std::get<ProductKernel>(product.kernel); }

Launch without_epilogue(Launch product) {
  ProductKernel& kernel = kernel_of(product);
  kernel = {.precision = kernel.precision, .limb_span = kernel.limb_span};
  product.inputs.resize(2);
  return product;
}

/// A tile keeps as many outputs as its partial products have room for, since those fill the device.
template <class Fits>
Launch product_tile(Launch tile, const PlanSetting& setting, const Fits& fits) {
  const std::size_t most_bytes = setting.panel_bytes() / 2;
  const auto most_outputs =
      static_cast<std::int64_t>(most_bytes / (kSumFanIn * size_of(sum_dtype(tile.output.dtype))));
  const auto m = tile.shape.end() - 3;
  const auto n = m + 1;
  const auto k = m + 2;
  while (true) {
    const auto batch = std::max_element(tile.shape.begin(), m);
    const bool batched = batch != m && *batch > 1;
    if (fits(tile) && (!batched || *batch <= kLongestBatch)) break;
    auto axis = batched ? batch : std::max_element(m, k);
    if (!batched && *k > kLongestUncutAxis &&
        (*m * *n <= most_outputs || *axis <= kLongestUncutAxis)) {
      axis = k;
    }
    if (!batched && *axis <= kLongestUncutAxis) break;
    *axis = halved(*axis);
  }
  return tile;
}

/// Each launch cuts its operands into limbs anew, so slices would not do: tiles are about square.
/// Empty if limbs do not pay in tiles whose scratch is within bounds.
std::optional<Launch> limb_tile(const Launch& product, const PlanSetting& setting,
                                const Rates& rates) {
  if (!limbs_pay(product, rates)) return std::nullopt;
  double bytes = distinct_bytes(product.output, product.shape);
  for (const Layout& input : product.inputs) bytes += distinct_bytes(input, product.shape);
  const double seconds = longest_tile_seconds(with_limbs(product, rates), rates);
  const auto fits = [&](const Launch& tile) {
    const Launch launch = with_limbs(tile, rates);
    return work_seconds(launch, rates) <= seconds &&
           LimbGeometry(launch).scratch_bytes <= setting.scratch_bytes(bytes);
  };
  const Launch tile = product_tile(product, setting, fits);
  if (!fits(tile) || !limbs_pay(tile, rates) ||
      Tiling{whole(product.shape), tile.shape}.count() > kMostLimbTiles) {
    return std::nullopt;
  }
  return with_limbs(tile, rates);
}

/// `tile` is one matrix.
void sum_along_k(PlanBuilder& plan, const Launch& tile, std::int64_t length,
                 const std::vector<BufferId>& inputs, BufferId output) {
  const Product product(tile);
  const View out{output,
                 {tile.output.dtype, {product.m, product.n}},
                 {product.c.row_stride, product.c.column_stride},
                 tile.output.offset};
  const bool adds = std::get<ProductKernel>(tile.kernel).accumulate;
  const View sums = adds ? plan.allocate(plan.device_of(out), out.type) : out;
  const Tiling ranges{{{0, product.k}}, {length}};
  sum_terms(plan, ranges.count(), sums, [&](std::int64_t index, const View& term) {
    Launch part = restricted(without_epilogue(tile), tile.shape.size() - 1, ranges.at(index)[0]);
    part.output = {term.type.dtype, term.offset, Shape(part.shape.size())};
    std::ranges::copy(term.strides, part.output.strides.end() - 3);
    plan.launch_tile(std::move(part), {inputs[0], inputs[1]}, term.buffer);
  });
  if (adds) lower_addition(plan, sums, out);
  if (std::optional<Launch> ending = epilogue_of(tile)) {
    std::vector<BufferId> buffers{output};
    if (inputs.size() > 2) buffers.push_back(inputs[2]);
    coalesce(*ending, 0, ending->shape.size());
    plan.launch(*ending, buffers, output);
  }
}

void add_tiles(PlanBuilder& plan, Launch product, Launch like, const std::vector<BufferId>& inputs,
               BufferId output) {
  kernel_of(product).limb_span = kernel_of(like).limb_span;
  Tiling outputs{whole(product.shape), like.shape};
  const std::int64_t length = std::exchange(outputs.lengths.back(), product.shape.back());
  for (std::int64_t i = 0; i < outputs.count() && plan.status().ok(); ++i) {
    Launch tile = restricted(product, outputs.at(i));
    if (length < product.shape.back()) {
      coalesce(tile, 0, tile.shape.size() - 3);
      sum_along_k(plan, tile, length, inputs, output);
    } else if (uses_limbs(tile)) {
      plan.launch_pieces(std::move(tile), outputs.count(), inputs, output);
    } else {
      plan.launch_tile(std::move(tile), inputs, output);
    }
  }
}

}  // namespace

void add_product(PlanBuilder& plan, const Launch& product, const std::vector<BufferId>& inputs,
                 BufferId output) {
  // A bias must not change the cuts, since it changes no bit of the sums.
  const Launch plain = without_epilogue(product);
  const Rates& rates = plan.rates_of(output);
  const std::optional<double> seconds = plan.tile_seconds(plain, output);
  if (!plan.status().ok()) return;
  if (std::optional<Launch> tile = limb_tile(plain, plan.setting(), rates)) {
    return add_tiles(plan, product, *std::move(tile), inputs, output);
  }
  if (!seconds) return plan.launch_slices(product, inputs, output);
  const auto fits = [&](const Launch& tile) { return work_seconds(tile, rates) <= *seconds; };
  add_tiles(plan, product, product_tile(plain, plan.setting(), fits), inputs, output);
}

}  // namespace telemat
