// Many callers, each with one query at a time against the same named table.
#include <cmath>
#include <numeric>

#include "bench/crowd.h"

namespace telemat::bench {
namespace {

constexpr std::int64_t kTableRows = 1'000'000;
constexpr std::int64_t kWidth = 768;
constexpr std::int64_t kBest = 10;
constexpr std::int64_t kRunnersUp = 22;
constexpr std::size_t kDistinctQueries = 131;
constexpr const char* kTableName = "bench-table";

struct Query {
  std::span<const Float16> elements;
  /// The best rows and some runners-up, from a job that was merged with no other.
  std::vector<Float16> scores;
  std::vector<std::int64_t> rows;
};

TopKResult best_rows(const Client& gpu, const Tensor& table, const Query& query, std::int64_t k) {
  return topk(matmul(gpu.borrow(query.elements, {1, kWidth}), transpose(table)), k);
}

/// Whether two scores are within two steps of float16.
bool same_score(double got, double wanted) {
  return std::abs(got - wanted) <= 0x1p-9 * std::abs(wanted);
}

/// Whether the rows that the lone job found have the scores that it gave them, in float64.
bool scores_are_true(const Client& gpu, const Tensor& table, const Query& query) {
  const auto count = static_cast<std::int64_t>(query.rows.size());
  const std::vector<Float16> rows =
      take(table, gpu.upload(std::span{query.rows}, {count}), 0).get<Float16>();
  const std::vector<double> wide(query.elements.begin(), query.elements.end());
  for (std::int64_t i = 0; i < count; ++i) {
    const double exact = std::inner_product(wide.begin(), wide.end(), &rows[i * kWidth], 0.0);
    if (!same_score(query.scores[i], exact)) return false;
  }
  return true;
}

/// Merging may change a score's last bit, so near ties may swap or give way to a runner-up.
bool matches_lone_job(const Query& query, std::span<const Float16> scores,
                      std::span<const std::int64_t> rows) {
  for (std::int64_t i = 0; i < kBest; ++i) {
    const auto rank = std::ranges::find(query.rows, rows[i]) - query.rows.begin();
    if (rank == std::ssize(query.rows) || std::ranges::count(rows, rows[i]) != 1 ||
        !same_score(scores[i], query.scores[i]) || !same_score(scores[i], query.scores[rank])) {
      return false;
    }
  }
  return true;
}

std::vector<Query> answered_alone(const Client& gpu, std::span<const Float16> elements) {
  const Tensor table = gpu.named(kTableName);
  std::vector<Query> queries(kDistinctQueries);
  for (std::size_t i = 0; i < queries.size(); ++i) {
    Query& query = queries[i];
    query.elements = elements.subspan(i * kWidth, kWidth);
    const TopKResult best = best_rows(gpu, table, query, kBest + kRunnersUp);
    const auto [scores, rows] = gpu.get(best.values, best.indices);
    query.scores = scores.to_vector<Float16>();
    query.rows = rows.to_vector<std::int64_t>();
  }
  require(scores_are_true(gpu, table, queries[0]), "a lone search");
  return queries;
}

void keep_searching(Crowd::Caller& caller, const std::vector<Query>& queries) {
  const Client& gpu = caller.client();
  const Tensor table = gpu.named(kTableName);
  for (std::size_t job = caller.index() * 2; caller.more(); ++job) {
    const Query& query = queries[job % queries.size()];
    const auto sent = Crowd::Caller::Clock::now();
    const TopKResult best = best_rows(gpu, table, query, kBest);
    const auto [scores, rows] = gpu.batchable().get(best.values, best.indices);
    caller.done(sent);
    require(matches_lone_job(query, scores.values<Float16>(), rows.values<std::int64_t>()),
            "a search");
  }
}

}  // namespace

void run_search_rate(Bench& bench) {
  const Settings& settings = bench.settings;
  const Client gpu = bench.connect(Route::kTcp);
  const std::int64_t rows = kTableRows / settings.shrink / settings.shrink / settings.shrink;
  gpu.put(kTableName, gpu.normal({rows, kWidth}, 70, DType::kFloat16));
  const std::vector<Float16> elements =
      gpu.normal({kDistinctQueries, kWidth}, 71, DType::kFloat16).get<Float16>();
  const std::vector<Query> queries = answered_alone(gpu, elements);
  const auto run = [&](const std::string& name, int callers, int clients, double seconds) {
    Crowd crowd(bench, clients);
    bench.output.add(name, crowd.drive(callers, settings.seconds.value_or(seconds),
                                       [&](auto& caller) { keep_searching(caller, queries); }));
  };
  const int callers = settings.callers.value_or(64);
  run("a client each", callers, callers, 1.5);
  run("one client", callers, 1, 1);
  run("a lone caller", 1, 1, 0.3);
  gpu.remove(kTableName);
}

}  // namespace telemat::bench
