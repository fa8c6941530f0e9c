// Nearest neighbours in a large table and a small one of recent rows, in one job.
#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "client/examples/examples.h"

namespace examples {
namespace {

using telemat::Tensor;

/// For each query, the indices of the `k` nearest rows, counting through `table` and then `recent`.
Tensor nearest(const Tensor& queries, const Tensor& table, const Tensor& recent, std::int64_t k) {
  const Tensor rows = telemat::concatenate({table, recent});
  // The squared distance, less the query's own squared length, which changes no order. The server
  // works through a large product in tiles, so it never holds the whole matrix.
  return topk(sum_squares(rows, 1) - 2 * matmul(queries, transpose(rows)), k, {.smallest = true})
      .indices;
}

bool is_nearest(const Dataset& data, std::int64_t query, std::int64_t found, std::int64_t known) {
  const double distance = squared_distance(data.row(query), data.row(found));
  for (std::int64_t other = 0; other < known; ++other) {
    if (squared_distance(data.row(query), data.row(other)) < distance * (1 - 1e-9)) return false;
  }
  return true;
}

}  // namespace

bool neighbours(const telemat::Client& gpu, const Dataset& data) {
  const auto upload = [&](std::int64_t first, std::int64_t end) {
    return gpu.upload(
        std::span{data.values}.subspan(first * data.columns, (end - first) * data.columns),
        {end - first, data.columns});
  };
  const std::int64_t known = std::min<std::int64_t>(1000, data.rows * 2 / 3);
  const Tensor table = upload(0, known * 9 / 10);
  const Tensor recent = upload(known * 9 / 10, known);
  const Tensor queries = upload(known, data.rows);
  const std::vector<std::int64_t> found = nearest(queries, table, recent, 1).get<std::int64_t>();

  std::int64_t same = 0;
  bool agrees = true;
  for (std::int64_t query = known; query < data.rows; ++query) {
    same += data.labels[query] == data.labels.at(found[query - known]) ? 1 : 0;
    agrees = agrees && is_nearest(data, query, found[query - known], known);
  }
  std::printf("%" PRId64 " of %zu have the same label as their nearest neighbour\n", same,
              found.size());
  return agrees;
}

}  // namespace examples
