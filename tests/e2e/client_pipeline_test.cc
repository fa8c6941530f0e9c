// Many small jobs of the C++ client on one stream.
#include <cstring>
#include <deque>
#include <random>
#include <thread>

#include "tests/e2e/client_fixture.h"

namespace telemat::testing {
namespace {

Floats noise(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

class ClientPipeline : public ClientFixture {
 protected:
  /// It comes to `{3 * n, 7 * n}`.
  static Tensor product(const Client& client, int n) {
    const std::array<float, 4> matrix{1, 2, 3, 4};
    const Floats vector(2, static_cast<float>(n));
    return matmul(client.upload(std::span{matrix}, {2, 2}), client.upload(std::span{vector}, {2}));
  }
  static Floats product_of(int n) { return {3 * static_cast<float>(n), 7 * static_cast<float>(n)}; }

  Client watched() {
    return Client(address_, {.on_job = [this](const JobReport& job) {
                    if (job.merged_jobs > 1) ++merged_;
                  }});
  }

  void restart() {
    stop();
    serve(must(open_backend(GetParam(), kMemoryBytes)), address_);
  }

  std::atomic<int> merged_ = 0;
};

TEST_P(ClientPipeline, ThreadsAndFuturesEachGetTheirOwnAnswer) {
  constexpr int kThreads = 6;
  constexpr int kJobs = 400;
  const auto work = [](const Client& client, int first, std::size_t window) {
    std::deque<std::pair<int, Future<Floats>>> flying;
    for (int n = first; n < first + kJobs || !flying.empty(); ++n) {
      if (n < first + kJobs) flying.emplace_back(n, product(client, n).get_async<float>());
      if (n % 50 == 0) {
        ASSERT_EQ(product(client, -n).get<float>(), product_of(-n));
      }
      if (n < first + kJobs && flying.size() < window) continue;
      ASSERT_EQ(flying.front().second.get(), product_of(flying.front().first));
      flying.pop_front();
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (int t = 0; t < kThreads; ++t) {
    threads[t] = std::jthread(work, t < 4 ? gpu() : Client(address_), t * kJobs, 1 + 21 * t);
  }
}

TEST_P(ClientPipeline, JobsRunAndAreReadWithNoFurtherCall) {
  constexpr int kJobs = 3000;  // More than may be unanswered at once.
  std::vector<Future<Floats>> futures;
  futures.reserve(kJobs);
  for (int n = 0; n < kJobs; ++n) futures.push_back(product(gpu(), n).get_async<float>());
  ASSERT_TRUE(eventually([&] { return jobs_ == kJobs; }));
  EXPECT_EQ(engine_->status().leases, 0);
  for (int n = kJobs; n-- > 0;) {
    ASSERT_TRUE(futures[n].ready(std::chrono::nanoseconds::max()));
    futures[n].cancel();
    ASSERT_EQ(futures[n].get(), product_of(n));
  }
}

TEST_P(ClientPipeline, MergedJobsHaveTheBitsOfLoneOnes) {
  constexpr int kJobs = 64;
  const Client client = watched();
  const auto job = [&](int n) {
    const Floats a = noise(1024, 2 * n);
    const Floats b = noise(1024, 2 * n + 1);
    return matmul(client.upload(std::span{a}, {32, 32}), client.upload(std::span{b}, {32, 32}));
  };
  std::vector<Floats> alone(kJobs);
  for (int n = 0; n < kJobs; ++n) alone[n] = job(n).get<float>();
  EXPECT_EQ(merged_, 0);
  EXPECT_TRUE(eventually([&] {
    std::vector<Tensor> named(kJobs);
    for (int n = 0; n < kJobs; ++n) named[n] = job(n);
    std::deque<Future<Floats>> futures;
    for (const Tensor& c : named) futures.push_back(c.get_async<float>());
    for (int n = 0; n < kJobs; ++n) {
      // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits are what must be equal.
      EXPECT_EQ(std::memcmp(futures[n].get().data(), alone[n].data(), 1024 * sizeof(float)), 0);
    }
    return merged_ > 0;
  }));
}

TEST_P(ClientPipeline, OneBadJobAmongManyFailsAlone) {
  const Tensor table = upload(ramp(100), {100});
  gpu().wait(table);
  std::deque<Future<Floats>> futures;
  for (std::int64_t n = 0; n < 100; ++n) {
    const std::int64_t index = n == 61 ? 100 : n;
    futures.push_back(take(table, gpu().upload(std::span{&index, 1}, {1})).get_async<float>());
  }
  EXPECT_EQ(reason_from([&] { futures[61].get(); }), "INDEX_OUT_OF_RANGE");
  for (int n = 0; n < 100; ++n) {
    if (n == 61) continue;
    EXPECT_EQ(futures[n].get(), Floats{static_cast<float>(n)});
  }
  auto mistyped = table.get_async<double>();
  EXPECT_TRUE(mistyped.ready());
  EXPECT_EQ(reason_from([&] { mistyped.get(); }), "BAD_DTYPE");
}

TEST_P(ClientPipeline, AnOversizedJobFailsAlone) {
  const std::jthread other([&](const std::stop_token& stop) {
    for (int n = 0; !stop.stop_requested(); ++n) {
      const Tensor kept = product(gpu(), n % 1000);
      gpu().eval(kept);
      ASSERT_EQ(kept.get<float>(), product_of(n % 1000));
    }
  });
  const auto put_under = [&](std::size_t name_bytes) {
    return reason_from([&] { gpu().put(std::string(name_bytes, 'n'), product(gpu(), 1)); });
  };
  EXPECT_EQ(put_under(std::size_t{5} << 20), "BAD_NAME");
  EXPECT_EQ(put_under(engine_->limits().max_message), "RESOURCE_EXHAUSTED");
}

TEST_P(ClientPipeline, DroppedFuturesLeaveNothingBehind) {
  gpu().wait(product(gpu(), 0));
  for (int n = 0; n < 300; ++n) {
    const Tensor kept = product(gpu(), n);
    sum(kept).get_async<float>();
  }
  EXPECT_EQ(product(gpu(), 5).get<float>(), product_of(5));
  EXPECT_TRUE(eventually([&] {
    const ServerStatus status = engine_->status();
    return status.jobs == 0 && status.leased_tensors == 0;
  }));
}

TEST_P(ClientPipeline, TheLastHandleMayGoOnAnyThreadAndItsJobsStillRun) {
  Future<Floats> future = product(Client(address_), 2).get_async<float>();
  std::jthread([moved = std::move(future)]() mutable {
    EXPECT_EQ(moved.get(), product_of(2));
  }).join();
  for (int n = 0; n < 50; ++n) gpu().eval(product(gpu(), n));
  gpu_.reset();
  EXPECT_EQ(jobs_, 50);
  EXPECT_EQ(engine_->status().leases, 0);
}

TEST_P(ClientPipeline, AChainOfUnawaitedJobsFreesItsValuesAsItGoes) {
  Tensor x = gpu().zeros({std::int64_t{2} << 20}, DType::kFloat32);
  for (int i = 0; i < 100; ++i) {  // Together they are more than the device holds.
    x = x + 1;
    gpu().eval(x);
    ASSERT_LT(engine_->status().leased_tensors, 50);
  }
  EXPECT_EQ(min(x).item<float>(), 100);
}

TEST_P(ClientPipeline, ARestartWhileIdleFailsNoJob) {
  EXPECT_EQ(product(gpu(), 1).get<float>(), product_of(1));
  restart();
  EXPECT_EQ(product(gpu(), 2).get<float>(), product_of(2));
  restart();
  EXPECT_EQ(product(gpu(), 3).get_async<float>().get(), product_of(3));
  restart();
  gpu().put("w", product(gpu(), 4));
  EXPECT_EQ(gpu().named("w").get<float>(), product_of(4));
  const Client brief(address_, {.resume_timeout = std::chrono::milliseconds{20}});
  EXPECT_EQ(product(brief, 5).get<float>(), product_of(5));
  stop();
  EXPECT_EQ(reason_from([&] { product(brief, 5).get_async<float>().get(); }), "NO_CONNECTION");
}

TEST_P(ClientPipeline, AFutureRecoversFromALostLease) {
  const Tensor old = product(gpu(), 1);
  gpu().wait(old);
  restart();
  const Tensor kept = product(gpu(), 2);
  EXPECT_EQ(sum(kept).get_async<float>().get(), Floats{20});
  EXPECT_EQ(engine_->status().leased_tensors, 1);
}

TEST_P(ClientPipeline, BatchableSearchesMergeAndKeepNothing) {
  constexpr std::int64_t kRows = 2000;
  constexpr std::int64_t kWidth = 128;
  const Floats rows = noise(kRows * kWidth, 1);
  gpu().put("table", upload(rows, {kRows, kWidth}));
  const Client client = watched().batchable();
  const Tensor table = client.named("table");
  EXPECT_TRUE(eventually([&] {
    std::deque<Future<std::vector<Array>>> futures;
    std::deque<Tensor> scores;
    for (std::int64_t row = 0; row < 64; ++row) {
      const Tensor query =
          client.upload(std::span{rows}.subspan(row * kWidth, kWidth), {1, kWidth});
      const auto [values, indices] = topk(scores.emplace_back(matmul(query, transpose(table))), 3);
      futures.push_back(client.get_async(values, indices));
    }
    for (std::int64_t row = 0; row < 64; ++row) {
      const std::vector<Array> best = futures[row].get();
      const float* own = &rows[row * kWidth];
      EXPECT_NEAR(best[0].values<float>()[0], std::inner_product(own, own + kWidth, own, 0.0),
                  1e-3);
      EXPECT_EQ(best[1].values<std::int64_t>()[0], row);
    }
    EXPECT_EQ(engine_->status().leases, 1);  // That of the client which stored the table.
    return merged_ > 0;
  }));
}

TELEMAT_ON_EVERY_BACKEND(ClientPipeline);

}  // namespace
}  // namespace telemat::testing
