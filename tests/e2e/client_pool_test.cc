// A client that has several servers, and one that watches a server's status.
#include <future>

#include "tests/e2e/client_fixture.h"

namespace telemat::testing {
namespace {

using namespace std::chrono_literals;

/// The fixture's server is the first of three.
class ClientPool : public ClientFixture {
 protected:
  struct Other {
    std::unique_ptr<Engine> engine;
    std::unique_ptr<rpc::RpcServer> server;
  };

  void start(Devices devices) override {
    ClientFixture::start(std::move(devices));
    addresses_ = address_;
    for (Other& other : others_) {
      other.engine = must(Engine::open(must(open_backend(GetParam(), kMemoryBytes)), {}));
      other.server = must(rpc::RpcServer::start(*other.engine, {"127.0.0.1:0"}, 2));
      addresses_ += ",127.0.0.1:" + std::to_string(other.server->ports()[0]);
    }
  }

  static std::uint64_t jobs_on(Engine& engine) {
    std::uint64_t jobs = 0;
    for (const auto& [tenant, tally] : engine.tallies({.admin = true})) {
      for (const auto& [operation, counts] : tally.jobs) jobs += counts[0];
    }
    return jobs;
  }

  static float doubled(const Client& client, float value) {
    return (client.upload(std::span{&value, 1}, {1}) * 2).item<float>();
  }

  std::array<Other, 2> others_;
  std::string addresses_;
};

TEST_P(ClientPool, SpreadsSelfContainedJobsOverEveryServer) {
  for (const std::string& addresses : {addresses_, "ipv4:" + addresses_}) {
    const Client all(addresses);
    const std::array before{jobs_on(*engine_), jobs_on(*others_[0].engine),
                            jobs_on(*others_[1].engine)};
    const auto all_have_run_some = [&] {
      return jobs_on(*engine_) > before[0] && jobs_on(*others_[0].engine) > before[1] &&
             jobs_on(*others_[1].engine) > before[2];
    };
    for (int i = 0; i < 20000 && !all_have_run_some(); ++i) ASSERT_EQ(doubled(all, i), 2 * i);
    EXPECT_TRUE(all_have_run_some()) << addresses;
  }
}

TEST_P(ClientPool, LeasesAndNamesStayWithTheFirst) {
  const Client all(addresses_);
  const Floats values = ramp(100000);
  const Tensor resident = all.upload(std::span{values}, {100000});
  all.put("w", all.full({2}, 3.0));
  for (int i = 0; i < 6; ++i) {
    EXPECT_EQ(max(resident + i).item<float>(), 99999 + i);
    EXPECT_EQ(sum(all.named("w") + i).item<double>(), 6 + 2 * i);
  }
  EXPECT_EQ(all.status().instance, engine_->instance());
  for (Other& other : others_) {
    EXPECT_EQ(jobs_on(*other.engine), 0U);
    EXPECT_EQ(other.engine->status().leases, 0U);
  }
}

TEST_P(ClientPool, BorrowedMemoryIsFreeOnceASpreadJobHasUsedIt) {
  const Client all(addresses_);
  Floats values = ramp(100000);
  const Tensor borrowed = all.borrow(std::span{values}, {100000});
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(max(borrowed).item<float>(), 99999);
    // Its second use leaves it on the first server.
    EXPECT_EQ(engine_->status().leases, i == 0 ? 0U : 1U);
    std::ranges::fill(values, -1);
  }
}

TEST_P(ClientPool, ALoopDoesNotReplayItsRecording) {
  const Client all(addresses_);
  Tensor x = all.zeros({200, 200});
  for (int step = 1; step <= 10; ++step) {
    x = x + 1;
    ASSERT_EQ(max(x).item<double>(), step);
  }
  EXPECT_TRUE(engine_->status().recent_jobs.at(0).summary.starts_with("add, max ->"));
}

TEST_P(ClientPool, AServerWithNoPlaceLeftFailsNoJob) {
  stop();
  options_.limits.max_pipelines = 2;
  serve(must(open_backend(GetParam(), kMemoryBytes)), address_);
  const Client all(addresses_, {.resume_timeout = 60s});
  std::vector<Future<Floats>> futures;
  futures.reserve(100);
  for (int i = 0; i < 100; ++i) {
    futures.push_back((all.full({2}, i, DType::kFloat32) + 1).get_async<float>());
  }
  for (int i = 0; i < 100; ++i) EXPECT_EQ(futures[i].get(), Floats(2, i + 1));
}

TEST_P(ClientPool, NamesNeverGoToALaterAddress) {
  server_.reset();
  const Client all("ipv4:" + addresses_);
  EXPECT_EQ(doubled(all, 1), 2);
  EXPECT_EQ(error_from([&] { all.put("w", all.ones({1})); }).code(), ErrorCode::kUnavailable);
}

TEST_P(ClientPool, AnotherThreadCanEndAWatch) {
  std::atomic<int> readings = 0;
  const auto show = [&](const ServerStatus& /*status*/) { return ++readings > 0; };
  const auto watch = [&](const std::stop_token& stop) { gpu().watch_status(show, 1h, stop); };
  std::jthread stopped(watch);
  std::jthread closed(watch);
  ASSERT_TRUE(eventually([&] { return readings == 2; }));
  stopped.request_stop();
  stopped.join();
  gpu().close();
  closed.join();
  EXPECT_EQ(readings, 2);
}

TEST_P(ClientPool, JobsGoElsewhereWhenServersRefuseOrVanishEvenTheFirst) {
  const Client all(addresses_);
  std::vector<Future<Floats>> futures;
  for (int i = 0; i < 90; ++i) {
    if (i == 30) others_[0].engine->stop_accepting();
    if (i == 60) server_.reset();
    futures.push_back((all.full({2}, i, DType::kFloat32) + 1).get_async<float>());
    ASSERT_EQ(doubled(all, i), 2 * i);
  }
  for (int i = 0; i < 90; ++i) EXPECT_EQ(futures[i].get(), Floats(2, i + 1));
}

TEST_P(ClientPool, AJobFailsWhenNoServerIsLeft) {
  const Client all(addresses_, {.resume_timeout = 100ms});
  EXPECT_EQ(doubled(all, 1), 2);
  server_.reset();
  for (Other& other : others_) other.server.reset();
  EXPECT_EQ(error_from([&] { doubled(all, 1); }).code(), ErrorCode::kUnavailable);
}

TEST_P(ClientPool, AJobsOwnErrorIsNotTriedElsewhere) {
  const Client all(addresses_);
  const Tensor beyond = take(all.zeros({2}), all.full({1}, 5));
  EXPECT_EQ(reason_from([&] { beyond.get<double>(); }), "INDEX_OUT_OF_RANGE");
  EXPECT_EQ(engine_->status().recent_jobs.size() + others_[0].engine->status().recent_jobs.size() +
                others_[1].engine->status().recent_jobs.size(),
            1U);
  EXPECT_EQ(reason_from([&] { Client(addresses_ + ","); }), "BAD_VALUE");
}

TEST_P(ClientPool, AWatchShowsJobsAndOutlastsARestart) {
  const std::string first = engine_->instance();
  int readings = 0;
  const auto show = [&](const ServerStatus& status) {
    if (++readings == 1) {
      EXPECT_TRUE(status.recent_jobs.empty());
      EXPECT_EQ(doubled(gpu(), 2), 4);
    } else if (!status.recent_jobs.empty() && engine_->instance() == first) {
      EXPECT_EQ(status.recent_jobs[0].summary, "multiply -> float32[1]");
      EXPECT_EQ(status.recent_jobs[0].state, JobState::kSucceeded);
      stop();
      serve(must(open_backend(GetParam(), kMemoryBytes)), address_);
    }
    return status.instance == first;
  };
  gpu().watch_status(show, 100ms);
  EXPECT_GE(readings, 3);
  EXPECT_EQ(reason_from([&] { gpu().watch_status(show, 5ms); }), "BAD_VALUE");
}

TELEMAT_ON_BACKENDS_(Backends, ClientPool, "cpu");

}  // namespace
}  // namespace telemat::testing
