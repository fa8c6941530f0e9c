#include "core/limbs.h"

#include <algorithm>
#include <utility>

#include "core/shape.h"

namespace telemat {
namespace {

constexpr std::int64_t kTaskBands = LimbGeometry::kTaskBands;
constexpr std::int64_t kBrickBytes = LimbGeometry::kBandSides * LimbGeometry::kChunkBytes;

// Fitted to an H100 and an H200. `./run bench product_sweep` checks the choices that they lead to.
constexpr double kLaunchesSeconds = 8e-6;
constexpr double kCutEfficiency = 0.93;
constexpr double kStoreSecondsPerByte = 6.5e-11;  ///< Of a tile, whose tensor cores then idle.
constexpr double kUnalignedFactor = 3.5;  ///< For rows that start within a sector of memory.
constexpr std::size_t kSectorBytes = 32;
constexpr double kScalingFactor = 1.3;  ///< For float16 limbs.
constexpr double kGatherSeconds = 3e-6;
constexpr double kGatherSecondsPerElement = 12e-12;
constexpr double kOtherLaunchSeconds = 9e-6;
constexpr double kInt64Slowdown = 4;  ///< Of the tiled kernel.

/// Under this, either way takes some 25 us, which is mostly launches, and the model cannot tell.
constexpr double kFewestFloatOperations = 1.5e9;

/// Hours of work. Far beyond it, the geometry's sizes could overflow.
constexpr double kMostOperations = 1e18;

}  // namespace

int limb_count(const Launch& product) {
  const DType dtype = product.inputs[0].dtype;
  if (dtype == DType::kInt32 || dtype == DType::kInt64) return static_cast<int>(size_of(dtype));
  if (dtype != DType::kFloat32) return 0;
  const Precision precision = std::get<ProductKernel>(product.kernel).precision;
  if (precision == Precision::kFull) return 3;
  return precision == Precision::kFast ? 2 : 0;
}

bool uses_limbs(const Launch& launch) {
  const auto* product = std::get_if<ProductKernel>(&launch.kernel);
  return product != nullptr && product->limb_span != 0;
}

LimbGeometry::LimbGeometry(const Launch& product)
    : floats(is_float(product.output.dtype)),
      limbs(limb_count(product)),
      chunk_depth(floats ? kChunkBytes / 2 : kChunkBytes),
      chunks(ceil_div(product.shape.back(), chunk_depth)),
      span_chunks(std::min(ceil_div(std::get<ProductKernel>(product.kernel).limb_span, chunk_depth),
                           chunks)) {
  const Product p(product);
  if (product.output.dtype == DType::kInt64) span_chunks = std::min(span_chunks, kMostInt64Chunks);
  splits = ceil_div(chunks, span_chunks);
  const std::int64_t batches = element_count(p.batch);
  const auto copies = [&](const MatrixLayout& matrix) {
    return std::ranges::count(matrix.batch_strides, 0) == std::ssize(p.batch) ? 1 : batches;
  };
  const std::int64_t tile_bands = floats ? 1 : 2;
  operands = {Operand{copies(p.a), round_up(ceil_div(p.m, kBandSides), kTaskBands)},
              Operand{copies(p.b), round_up(ceil_div(p.n, kBandSides), tile_bands)}};
  tasks = operands[0].bands / kTaskBands * (operands[1].bands / tile_bands) * batches * splits;

  scratch_bytes = kBufferAlignment;
  const auto take = [&](std::int64_t count, std::size_t each) {
    const std::size_t size = round_up(count * static_cast<std::int64_t>(each), kBufferAlignment);
    return std::exchange(scratch_bytes, scratch_bytes + size);
  };
  for (Operand& each : operands) each.peaks_offset = take(each.copies * each.bands, sizeof(float));
  refused_offset = take(floats ? tasks : 0, sizeof(std::uint32_t));
  for (Operand& each : operands) {
    const std::int64_t places = each.copies * each.bands * chunks;
    each.scales_offset = take(limbs == 2 ? places * kBandSides : 0, sizeof(float));
    each.bricks_offset = take(places * limbs, kBrickBytes);
  }
  partials_offset =
      take(splits > 1 ? splits * batches * p.m * p.n : 0, size_of(product.output.dtype));
}

double limb_seconds(const Launch& product, const Rates& rates) {
  const LimbGeometry g(product);
  const auto real = [](auto count) { return static_cast<double>(count); };
  double read_bytes = 0;
  double brick_bytes = 0;
  for (std::size_t i = 0; i < g.operands.size(); ++i) {
    read_bytes += distinct_bytes(product.inputs[i], product.shape);
    brick_bytes +=
        real(g.operands.at(i).copies * g.operands.at(i).bands * g.chunks * g.limbs * kBrickBytes);
  }
  const double cutting =
      (read_bytes + brick_bytes) / kCutEfficiency / rates.memory_bytes_per_second;

  // An integer tile is twice as wide, and the tensor cores are twice as fast for it.
  const double element_bytes = real(size_of(product.output.dtype));
  const double tile_elements = real(LimbGeometry::kBandSides * LimbGeometry::kBandSides);
  const double chunk_flops = tile_elements * real(g.chunk_depth * g.limbs * (g.limbs + 1)) *
                             (g.limbs == 2 ? kScalingFactor : 1);
  const std::int64_t row_stride = product.output.strides.end()[-3];
  const bool aligned = row_stride * size_of(product.output.dtype) % kSectorBytes == 0;
  const double task =
      real(g.span_chunks) * chunk_flops * rates.limb_multiprocessors / rates.limb_flops +
      tile_elements * (g.floats ? 1 : 2) * element_bytes * kStoreSecondsPerByte *
          (aligned ? 1 : kUnalignedFactor);
  const double result_bytes = distinct_bytes(product.output, product.shape);
  const double multiplying =
      std::max(real(ceil_div(g.tasks, rates.limb_multiprocessors / kTaskBands)) * task,
               (brick_bytes + result_bytes) / kCutEfficiency / rates.memory_bytes_per_second);

  const double gathering = kGatherSeconds +
                           result_bytes / element_bytes * kGatherSecondsPerElement +
                           real(g.splits) * result_bytes / rates.memory_bytes_per_second;
  return kLaunchesSeconds + cutting + multiplying + (g.splits > 1 ? gathering : 0);
}

Launch with_limbs(Launch product, const Rates& rates) {
  const std::int64_t k = product.shape.back();
  std::int64_t& span = std::get<ProductKernel>(product.kernel).limb_span;
  span = k;
  const LimbGeometry whole(product);
  std::pair best{limb_seconds(product, rates), span};
  // Splits are worth having only to fill a few waves of tasks.
  for (const std::int64_t waves : {1, 2, 3}) {
    const std::int64_t splits =
        waves * (rates.limb_multiprocessors / kTaskBands) / (whole.tasks / whole.splits);
    if (splits <= whole.splits) continue;
    span = ceil_div(whole.chunks, splits) * whole.chunk_depth;
    best = std::min(best, {limb_seconds(product, rates), span});
  }
  span = best.second;
  return product;
}

bool limbs_pay(const Launch& product, const Rates& rates) {
  const auto size = product.shape.end();
  if (rates.limb_multiprocessors < kTaskBands || limb_count(product) == 0 ||
      is_small_product(size[-3], size[-2], size[-1])) {
    return false;
  }
  double operations = 2;
  double padded = 2;
  for (auto length = product.shape.begin(); length != size; ++length) {
    operations *= static_cast<double>(*length);
    padded *=
        static_cast<double>(round_up(*length, length < size - 3 ? 1 : LimbGeometry::kBandSides));
  }
  if (padded > kMostOperations) return false;
  if (is_float(product.output.dtype) && operations < kFewestFloatOperations) return false;
  double rate = is_float(product.output.dtype) ? rates.float32_flops : rates.integer_ops;
  if (product.output.dtype == DType::kInt64) rate /= kInt64Slowdown;
  return limb_seconds(with_limbs(product, rates), rates) < kOtherLaunchSeconds + operations / rate;
}

}  // namespace telemat
