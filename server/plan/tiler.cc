#include "server/plan/tiler.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/shape.h"
#include "server/plan/estimate.h"

namespace telemat {
namespace {

constexpr double kMostSlices = 4096;

template <class Visitor>
void each_layout(Launch& launch, Visitor visitor) {
  std::ranges::for_each(launch.inputs, visitor);
  visitor(launch.output);
}

void append_slices(const Launch& launch, std::size_t axis, const std::vector<Tile>& tiles,
                   std::vector<Launch>& out) {
  for (const Tile& range : tiles) out.push_back(restricted(launch, axis, range));
}

void slice_product(const Launch& launch, std::int64_t pieces, std::vector<Launch>& out) {
  const Product product(launch);
  const std::size_t rows = product.batch.size();
  const auto longest = std::ranges::max_element(product.batch);
  if (longest != product.batch.end() && *longest > 1) {
    if (!is_small_product(product.m, product.n, product.k)) {
      pieces = std::max(pieces, ceil_div(*longest, kLongestBatch));
    }
    std::vector<Launch> batches;
    append_slices(launch, longest - product.batch.begin(), tile(*longest, pieces, 1), batches);
    if (pieces <= *longest) {
      out.insert(out.end(), batches.begin(), batches.end());
    } else {
      for (const Launch& one : batches) slice_product(one, ceil_div(pieces, *longest), out);
    }
    return;
  }
  const std::size_t axis = product.m >= product.n ? rows : rows + 1;
  append_slices(launch, axis, tile(launch.shape[axis], pieces, kGranule), out);
}

}  // namespace

std::int64_t granule_for(std::int64_t length) {
  const auto most = static_cast<std::uint64_t>(std::clamp<std::int64_t>(length / 16, 1, kGranule));
  return static_cast<std::int64_t>(std::bit_floor(most));
}

std::vector<Tile> tile(std::int64_t length, std::int64_t pieces, std::int64_t granule) {
  const std::int64_t step = round_up(ceil_div(length, pieces), granule);
  std::vector<Tile> tiles;
  for (std::int64_t first = 0; first < length; first += step) {
    tiles.push_back({first, std::min(step, length - first)});
  }
  return tiles;
}

Tile overlap(Tile a, Tile b) {
  const std::int64_t first = std::max(a.first, b.first);
  return {first, std::min(a.end(), b.end()) - first};
}

std::vector<Tile> share_out(std::int64_t length, std::size_t shares) {
  const std::int64_t count = std::min(length, static_cast<std::int64_t>(shares));
  std::vector<Tile> tiles;
  for (std::int64_t i = 1, first = 0; i <= count; ++i) {
    const std::int64_t granule = granule_for(length / count);
    const std::int64_t end = i == count ? length : length * i / count / granule * granule;
    tiles.push_back({first, end - first});
    first = end;
  }
  return tiles;
}

std::int64_t panel_length(std::int64_t length, std::size_t bytes_per_index,
                          std::size_t most_bytes) {
  const auto most =
      static_cast<std::int64_t>(std::max<std::size_t>(most_bytes / bytes_per_index, 1));
  if (length <= most) return length;
  const std::int64_t granule = granule_for(most);
  return round_up(ceil_div(length, ceil_div(length, most / granule * granule)), granule);
}

std::int64_t row_count(const TensorType& type) { return type.shape.empty() ? 1 : type.shape[0]; }

std::vector<Extent> even_extents(const TensorType& type, std::size_t devices) {
  const std::size_t row_bytes = type.size_bytes() / row_count(type);
  std::vector<Extent> extents;
  for (const Tile& rows : share_out(row_count(type), devices)) {
    extents.push_back({extents.size(), {rows.first * row_bytes, rows.length * row_bytes}});
  }
  return extents;
}

std::vector<Shard> shards_of(const TensorType& type, std::span<const Extent> extents) {
  std::vector<Shard> shards;
  for (const Extent& extent : extents) {
    Shard& shard =
        shards.emplace_back(Shard{static_cast<std::uint32_t>(extent.device), 0, row_count(type)});
    if (extents.size() == 1) break;
    const std::size_t row_bytes = type.size_bytes() / row_count(type);
    shard.first_row = static_cast<std::int64_t>(extent.bytes.offset / row_bytes);
    shard.rows = static_cast<std::int64_t>(extent.bytes.size_bytes / row_bytes);
  }
  return shards;
}

Launch restricted(Launch launch, std::size_t axis, Tile range) {
  launch.shape[axis] = range.length;
  each_layout(launch, [&](Layout& layout) { layout.offset += range.first * layout.strides[axis]; });
  return launch;
}

std::vector<Launch> slice(const Launch& launch, const Rates& rates) {
  const auto pieces = static_cast<std::int64_t>(
      std::min(std::ceil(estimate_seconds(launch, rates) / rates.slice_seconds), kMostSlices));
  std::vector<Launch> slices;
  if (std::holds_alternative<ProductKernel>(launch.kernel)) {
    slice_product(launch, pieces, slices);
  } else if (launch.shape.empty() || launch.output.strides[0] == 0) {
    slices.push_back(launch);
  } else {
    const std::int64_t granule = launch.shape[0] >= pieces * kGranule ? kGranule : 1;
    // Narrow slices of a column reduction would each read every cache line.
    const bool narrow = granule == 1 && std::ranges::any_of(launch.inputs, [](const Layout& input) {
                          return input.strides[0] == 1;
                        });
    append_slices(launch, 0, tile(launch.shape[0], narrow ? 1 : pieces, granule), slices);
  }
  return slices;
}

std::size_t coalesce(Launch& launch, std::size_t first, std::size_t last) {
  const auto erase = [&](std::size_t axis) {
    const auto at = static_cast<std::ptrdiff_t>(axis);
    launch.shape.erase(launch.shape.begin() + at);
    each_layout(launch, [&](Layout& layout) { layout.strides.erase(layout.strides.begin() + at); });
    --last;
  };
  for (std::size_t axis = last; axis-- > first;) {
    if (launch.shape[axis] == 1) erase(axis);
  }
  for (std::size_t axis = last; axis-- > first + 1;) {
    bool joined = true;
    each_layout(launch, [&](const Layout& layout) {
      joined = joined && layout.strides[axis - 1] == layout.strides[axis] * launch.shape[axis];
    });
    if (!joined) continue;
    launch.shape[axis] *= launch.shape[axis - 1];
    erase(axis - 1);
  }
  return last;
}

}  // namespace telemat
