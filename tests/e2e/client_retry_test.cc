// What the C++ client sends again, and what it does not, when a connection or the server goes.
#include <deque>
#include <filesystem>
#include <future>

#include "tests/e2e/client_fixture.h"
#include "tests/e2e/client_proxy.h"

namespace telemat::testing {
namespace {

using namespace std::chrono_literals;

/// It is in the request of any job with the operand `marked`.
constexpr std::string_view kMarker = "\x01\x02\x03\x04\x05\x06\x07\x08\x09";

class ClientRetry : public ClientFixture {
 protected:
  void start(Devices devices) override {
    std::string folder = std::filesystem::temp_directory_path() / "telemat-retry-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    options_.data_dir = folder;
    ClientFixture::start(std::move(devices));
    proxy_.emplace(server_->ports()[0]);
    far_.emplace(proxy_->address());
    gpu().put("w", gpu().full({2}, 1.0));
  }

  void TearDown() override {
    far_.reset();
    proxy_.reset();
    gpu_.reset();
    stop();
    if (options_.data_dir) std::filesystem::remove_all(*options_.data_dir);
  }

  /// A client on the other side of the proxy.
  const Client& far() const { return *far_; }
  double w() const { return gpu().named("w").get<double>()[0]; }
  /// Its sum is 45.
  static Tensor marked(const Client& client) {
    return client.upload_bytes(std::as_bytes(std::span{kMarker}), {DType::kInt8, {9}});
  }

  void lose_the_reply_to_a_change() {
    const std::uint64_t before = gpu().info("w").generation;
    proxy_->lose_reply([this, before] {
      const std::vector<TensorInfo> names = gpu().list("w");
      return names.empty() || names[0].generation != before;
    });
  }
  void lose_the_reply_to_a_job() {
    const auto device_seconds = [this] { return engine_->status().tenants.at(0).device_seconds; };
    proxy_->lose_reply([=, before = device_seconds()] { return device_seconds() > before; });
  }
  void serve_again() { serve(must(open_backend(GetParam(), kMemoryBytes)), address_); }

  std::optional<LossyProxy> proxy_;
  std::optional<Client> far_;
};

TEST_P(ClientRetry, AnUpdateWhoseReplyIsLostIsAppliedOnce) {
  const std::vector<double> large(20'000, 1);
  const std::array<Tensor, 2> steps{far().ones({2}), max(far().borrow(std::span{large}, {20'000}))};
  double expected = 1;
  for (const Tensor& g : steps) {
    const Tensor next = far().named("w") + g;
    lose_the_reply_to_a_change();
    const Error error = error_from([&] { far().put("w", next); });
    EXPECT_EQ(error.reason(), "OUTCOME_UNKNOWN");
    EXPECT_EQ(error.code(), ErrorCode::kUnavailable);
    EXPECT_TRUE(mentions(error, "\"w\" may or may not have been written"));
    EXPECT_TRUE(mentions(error, "generation"));
    EXPECT_EQ(far().named("w").get<double>()[0], ++expected);
  }
  EXPECT_EQ(proxy_->losses(), 2);
}

TEST_P(ClientRetry, AnUpdateWhoseRequestIsLostIsNotSentAgain) {
  const Tensor next = far().named("w") + sum(marked(far()));
  proxy_->lose_request(std::string(kMarker));
  EXPECT_EQ(reason_from([&] { far().put("w", next); }), "OUTCOME_UNKNOWN");
  EXPECT_EQ(w(), 1);
}

TEST_P(ClientRetry, AConditionalUpdateIsSentAgainButNeverReportedAsAMismatch) {
  const auto update = [&] {
    far().put("w", far().named("w") + sum(marked(far())),
              {.if_generation = gpu().info("w").generation});
  };
  proxy_->lose_request(std::string(kMarker));
  update();
  EXPECT_EQ(w(), 46);
  lose_the_reply_to_a_change();
  const Error error = error_from(update);
  EXPECT_EQ(error.reason(), "OUTCOME_UNKNOWN");
  EXPECT_TRUE(mentions(error, "A second try failed"));
  EXPECT_EQ(w(), 91);
  EXPECT_EQ(proxy_->losses(), 2);
  EXPECT_EQ(reason_from([&] { far().put("w", marked(far()), {.if_generation = 0}); }),
            "GENERATION_MISMATCH");
}

TEST_P(ClientRetry, ADeleteWhoseReplyIsLostIsNeverReportedAsNotFound) {
  for (const bool conditional : {false, true}) {
    const std::uint64_t generation = gpu().put("w", gpu().ones({2})).generation;
    lose_the_reply_to_a_change();
    const Error error = error_from(
        [&] { far().remove("w", conditional ? std::optional(generation) : std::nullopt); });
    EXPECT_EQ(error.reason(), "OUTCOME_UNKNOWN");
    EXPECT_EQ(static_cast<bool>(mentions(error, "A second try failed")), conditional);
    EXPECT_TRUE(gpu().list().empty());
  }
}

TEST_P(ClientRetry, ASubmittedUpdateRunsOnceWhateverIsLost) {
  const auto update = [&] {
    const JobInfo job = far().submit("w", far().named("w") + sum(marked(far())));
    return far().wait_job(job.id).state;
  };
  proxy_->lose_reply([&] { return !gpu().jobs().empty(); });
  EXPECT_EQ(update(), JobState::kSucceeded);
  proxy_->lose_request(std::string(kMarker));
  EXPECT_EQ(update(), JobState::kSucceeded);
  EXPECT_EQ(proxy_->losses(), 2);
  EXPECT_EQ(gpu().jobs().size(), 2);
  EXPECT_EQ(w(), 91);
}

TEST_P(ClientRetry, ASubmittedUpdateIsNotSentToAServerThatCannotKnowItsId) {
  const auto other_engine = must(Engine::open(must(open_backend("cpu", 1 << 20)), {}));
  const auto other = must(rpc::RpcServer::start(*other_engine, {"127.0.0.1:0"}, 1));
  proxy_->lose_reply([&] {
    if (gpu().jobs().empty()) return false;
    proxy_->serve_from(other->ports()[0]);
    return true;
  });
  EXPECT_EQ(reason_from([&] { far().submit("x", marked(far())); }), "OUTCOME_UNKNOWN");
  EXPECT_TRUE(far().jobs().empty());
}

TEST_P(ClientRetry, ReadsOutlastALostRequestOrReply) {
  const Tensor named = far().named("w");
  proxy_->lose_request(std::string(kMarker));
  EXPECT_EQ(sum(marked(far())).item<std::int64_t>(), 45);
  lose_the_reply_to_a_job();
  EXPECT_EQ(sum(named * 3).item<double>(), 6);
  const auto always = [] { return true; };
  const Client fresh(proxy_->address());
  proxy_->lose_request("first call");
  EXPECT_TRUE(fresh.list("first call").empty());
  proxy_->lose_reply(always);
  EXPECT_EQ(far().info("w").type, named.type());
  proxy_->lose_reply(always);
  EXPECT_TRUE(far().status().ready);
  EXPECT_EQ(proxy_->losses(), 5);
}

TEST_P(ClientRetry, FuturesOutlastACut) {
  const Tensor named = far().named("w");
  lose_the_reply_to_a_job();
  std::deque<Future<std::vector<double>>> futures;
  for (int i = 0; i < 50; ++i) futures.push_back(sum(named * i).get_async<double>());
  for (int i = 0; i < 50; ++i) EXPECT_EQ(futures[i].get(), std::vector<double>{2.0 * i});
  EXPECT_EQ(proxy_->losses(), 1);
}

TEST_P(ClientRetry, AFutureIsNotSentAgainToReadALaterWrite) {
  const Tensor named = far().named("w");
  // A job that is sent again at once often finds no connection yet, hence the rounds.
  for (int old = 1; old <= 6; ++old) {
    EXPECT_EQ(sum(named).item<double>(), 2 * old);  // The stream is now open and idle.
    proxy_->lose_reply([&] { return eventually([&] { return w() > old; }); });
    auto future = sum(named).get_async<double>();
    EXPECT_EQ(reason_from([&] { far().put("w", far().full({2}, old + 1.0)); }), "OUTCOME_UNKNOWN");
    EXPECT_EQ(reason_from([&] { future.get(); }), "NO_CONNECTION");
  }
}

TEST_P(ClientRetry, AChainOfUnawaitedJobsOutlastsACut) {
  for (const bool loses_reply : {false, true}) {
    Tensor x = far().zeros({100'000});
    far().wait(x);
    if (loses_reply) lose_the_reply_to_a_job();
    if (!loses_reply) proxy_->lose_request(std::string(kMarker));
    for (int i = 0; i < 30; ++i) {
      x = i == 10 ? x + sum(marked(far())) : x + 1;
      far().eval(x);
    }
    far().wait(x);
    EXPECT_EQ(std::ranges::count(x.get<double>(), 74), 100'000);
  }
  EXPECT_EQ(proxy_->losses(), 2);
  EXPECT_TRUE(eventually([&] { return engine_->status().leased_tensors == 0; }));
}

TEST_P(ClientRetry, SafeCallsWaitForARestart) {
  const TensorInfo stored = gpu().put("d", gpu().full({300'000}, 2.0), {.durable = true});
  EXPECT_TRUE(stored.durable);
  const Tensor d = gpu().named("d");
  const Floats ones(100'000, 1);
  const Tensor old = upload(ones, {100'000});
  engine_->stop_accepting();
  std::vector<std::future<double>> calls;
  const auto begin = [&](auto call) { calls.push_back(std::async(std::launch::async, call)); };
  begin([&] { return sum(d).item<double>() / 300'000; });
  begin([&] { return d.get<double>().back(); });
  begin([&] { return (d * 1).get_async<double>().get().back(); });
  begin(
      [&]() -> double { return max(gpu().borrow(std::span{ones}, {100'000}) * 2).item<float>(); });
  begin([&]() -> double { return max(upload(ones, {100'000}) * 2).item<float>(); });
  stop();
  begin([&] { return gpu().info("d").durable ? 2.0 : 0.0; });
  begin([&] { return gpu().status().ready ? 2.0 : 0.0; });
  for (auto& call : calls) EXPECT_EQ(call.wait_for(10ms), std::future_status::timeout);
  serve_again();
  for (auto& call : calls) EXPECT_EQ(call.get(), 2);

  const Error error = error_from([&] { sum(old).item<float>(); });
  EXPECT_EQ(error.reason(), "LEASE_GONE");
  EXPECT_TRUE(mentions(error, "float32[100000]"));
  EXPECT_TRUE(mentions(error, "the server restarted"));
  EXPECT_EQ(reason_from([&] { gpu().info("w"); }), "NAME_NOT_FOUND");
}

TEST_P(ClientRetry, AWriteThatCouldNotLeaveIsSentOnceTheServerIsBack) {
  gpu().put("w", gpu().full({2}, 1.0), {.durable = true});
  gpu().put("spare", gpu().ones({1}), {.durable = true});
  const Tensor named = gpu().named("w");
  stop();
  auto update = std::async(std::launch::async, [&] { gpu().put("w", named + 1); });
  auto removal = std::async(std::launch::async, [&] { gpu().remove("spare"); });
  EXPECT_EQ(update.wait_for(20ms), std::future_status::timeout);
  serve_again();
  update.get();
  removal.get();
  EXPECT_EQ(w(), 2);
  EXPECT_EQ(gpu().list().size(), 1);
}

TEST_P(ClientRetry, AnUnawaitedJobGetsANewLeaseAfterARestart) {
  gpu().wait(gpu().ones({2}));
  stop();
  serve_again();
  const Tensor x = gpu().ones({2}) + 1;
  gpu().eval(x);
  EXPECT_EQ(sum(x).item<double>(), 4);
}

TEST_P(ClientRetry, ALeaseThatLapsedIsToldFromARestart) {
  const Client client(proxy_->address(), {.lease_ttl = 2s});
  const Tensor x = client.ones({7});
  client.wait(x);
  const std::uint64_t leases = engine_->status().leases;
  proxy_->serve_from(0);
  proxy_->cut();
  ASSERT_TRUE(eventually([&] { return engine_->status().leases < leases; }));
  proxy_->serve_from(server_->ports()[0]);
  const Error error = error_from([&] { sum(x).item<double>(); });
  EXPECT_TRUE(mentions(error, "float64[7]"));
  EXPECT_TRUE(mentions(error, "lapsed"));
  EXPECT_FALSE(mentions(error, "restart"));
  EXPECT_NO_THROW(client.wait(client.ones({7})));
}

TEST_P(ClientRetry, TryingAgainEndsWithEitherLimitOrACancel) {
  const Client brief(proxy_->address(), {.resume_timeout = 50ms});
  const Client hasty(proxy_->address(), {.deadline = 2s, .resume_timeout = 1h});
  const Client patient(proxy_->address(), {.resume_timeout = 1h});
  for (const Client& each : {brief, hasty, patient}) sum(marked(each)).item<std::int64_t>();
  brief.wait(brief.ones({1}));
  proxy_->serve_from(0);
  proxy_->cut();
  EXPECT_EQ(reason_from([&] { brief.status(); }), "NO_CONNECTION");
  const Tensor unawaited = brief.ones({1}) + 1;
  EXPECT_EQ(reason_from([&] {
              brief.eval(unawaited);
              unawaited.get<double>();
            }),
            "NO_CONNECTION");
  EXPECT_EQ(reason_from([&] { sum(marked(hasty)).item<std::int64_t>(); }), "NO_CONNECTION");
  auto future = sum(marked(patient)).get_async<std::int64_t>();
  EXPECT_FALSE(future.ready(50ms));
  future.cancel();
  EXPECT_EQ(reason_from([&] { future.get(); }), "CANCELLED");
}

TEST_P(ClientRetry, AServerThatWasNeverReachedIsNotWaitedFor) {
  proxy_->serve_from(0);
  const Client client(proxy_->address(), {.resume_timeout = 1h});
  EXPECT_EQ(reason_from([&] { sum(marked(client)).item<std::int64_t>(); }), "NO_CONNECTION");
  EXPECT_EQ(reason_from([&] { client.put("w", marked(client)); }), "NO_CONNECTION");
  EXPECT_EQ(reason_from([&] { client.remove("w"); }), "NO_CONNECTION");
  EXPECT_EQ(reason_from([&] { client.submit("w", marked(client)); }), "NO_CONNECTION");
  EXPECT_EQ(reason_from([&] { client.wait(marked(client)); }), "NO_CONNECTION");
}

TELEMAT_ON_BACKENDS_(Backends, ClientRetry, "cpu");

}  // namespace
}  // namespace telemat::testing
