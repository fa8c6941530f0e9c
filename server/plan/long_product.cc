#include "server/plan/long_product.h"

#include <algorithm>

#include "server/plan/lowering.h"
#include "server/plan/partials.h"
#include "server/plan/tiling.h"

namespace telemat {
namespace {

/// No matrix is cut along an axis that is this short, so a small product stays whole.
constexpr std::int64_t kLongestUncutAxis = 64;

Launch without_epilogue(Launch product) {
  product.kernel = ProductKernel{std::get<ProductKernel>(product.kernel).precision};
  product.inputs.resize(2);
  return product;
}

/// A tile keeps as many outputs as its partial products have room for, since those fill the device.
Shape product_tile(Launch tile, const Rates& rates, double seconds, std::size_t most_bytes) {
  const auto most_outputs =
      static_cast<std::int64_t>(most_bytes / (kSumFanIn * size_of(sum_dtype(tile.output.dtype))));
  const auto m = tile.shape.end() - 3;
  const auto n = m + 1;
  const auto k = m + 2;
  while (true) {
    const auto batch = std::max_element(tile.shape.begin(), m);
    const bool batched = batch != m && *batch > 1;
    if (work_seconds(tile, rates) <= seconds && (!batched || *batch <= kLongestBatch)) break;
    auto axis = batched ? batch : std::max_element(m, k);
    if (!batched && *k > kLongestUncutAxis &&
        (*m * *n <= most_outputs || *axis <= kLongestUncutAxis)) {
      axis = k;
    }
    if (!batched && *axis <= kLongestUncutAxis) break;
    *axis = halved(*axis);
  }
  return tile.shape;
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

}  // namespace

void add_product(PlanBuilder& plan, const Launch& product, const std::vector<BufferId>& inputs,
                 BufferId output) {
  // A bias must not change the cuts, since it changes no bit of the sums.
  const Launch plain = without_epilogue(product);
  const std::optional<double> seconds = plan.tile_seconds(plain, output);
  if (!seconds) return plan.launch_slices(product, inputs, output);
  Tiling outputs{whole(product.shape), product_tile(plain, plan.rates_of(output), *seconds,
                                                    plan.setting().panel_bytes() / 2)};
  const std::int64_t length = std::exchange(outputs.lengths.back(), product.shape.back());
  for (std::int64_t i = 0; i < outputs.count() && plan.status().ok(); ++i) {
    Launch tile = restricted(product, outputs.at(i));
    if (length < product.shape.back()) {
      coalesce(tile, 0, tile.shape.size() - 3);
      sum_along_k(plan, tile, length, inputs, output);
    } else {
      plan.launch_tile(std::move(tile), inputs, output);
    }
  }
}

}  // namespace telemat
