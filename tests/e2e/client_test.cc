// The C++ client against a real server on loopback.
#include <thread>

#include "tests/e2e/client_fixture.h"

namespace telemat::testing {
namespace {

using namespace std::chrono_literals;

class ClientTest : public ClientFixture {};

TEST_P(ClientTest, AFormulaIsOneJob) {
  gpu().put("embeddings", upload({1, 0, 0, 1, -1, 0}, {3, 2}));
  const Tensor table = gpu().named("embeddings");
  const Tensor query = upload({0, 2, -3, 1}, {2, 2});
  jobs_ = 0;
  const Tensor best = argmax(matmul(query, transpose(table)), 1);
  EXPECT_EQ(best.shape(), Shape{2});
  EXPECT_EQ(jobs_, 0);
  EXPECT_EQ(best.get<std::int64_t>(), (std::vector<std::int64_t>{1, 2}));
  EXPECT_EQ(jobs_, 1);
}

TEST_P(ClientTest, EveryWayOfReading) {
  const Tensor x = upload({0, 1, 2, 3}, {2, 2});
  EXPECT_EQ(sum(x + 0.5).item<float>(), 8);
  EXPECT_EQ(sum(x, {}).item<float>(), 6);
  EXPECT_EQ((1 + x).get_async<float>().get(), (Floats{1, 2, 3, 4}));
  EXPECT_EQ(all(x, 1).get<bool>(), (std::vector<bool>{false, true}));
  EXPECT_EQ(var(x, {.axes = {0}, .keepdims = true, .ddof = 1}).array().to_vector<float>(),
            (Floats{2, 2}));
  std::array<float, 4> out{};
  transpose(x).get_into(std::span{out});
  EXPECT_EQ(out, (std::array<float, 4>{0, 2, 1, 3}));
  jobs_ = 0;
  const auto [low, where] = gpu().get(min(x), argmax(x));
  EXPECT_EQ(low.values<float>()[0], 0);
  EXPECT_EQ(where.values<std::int64_t>()[0], 3);
  EXPECT_EQ(jobs_, 1);
  EXPECT_EQ(upload({}, {0, 3}).get<float>(), Floats{});
}

TEST_P(ClientTest, MistakesAreCaughtBeforeAnythingIsSent) {
  const Tensor x = upload(ramp(6), {2, 3});
  EXPECT_EQ(reason_from([&] { matmul(x, x); }), "SHAPE_MISMATCH");
  EXPECT_EQ(reason_from([&] { sum(x, 2); }), "BAD_AXIS");
  EXPECT_EQ(reason_from([&] { x.get<double>(); }), "BAD_DTYPE");
  EXPECT_EQ(reason_from([&] { x.item<float>(); }), "SIZE_MISMATCH");
  EXPECT_EQ(reason_from([&] { upload(ramp(6), {7}); }), "SIZE_MISMATCH");
  EXPECT_EQ(reason_from([&] { upload(ramp(6), {-2, -3}); }), "BAD_SHAPE");
  EXPECT_EQ(reason_from([&] { x + Tensor(); }), "BAD_REQUEST");
  EXPECT_EQ(reason_from([&] { Client(address_).put("x", x); }), "BAD_REQUEST");
  EXPECT_EQ(reason_from([&] { gpu().put("\xff", x); }), "BAD_NAME");
  EXPECT_EQ(engine_->status().leases, 0);
}

TEST_P(ClientTest, LargeTensorsGoInStripesAndAreFreedWithTheirHandles) {
  const Floats values = ramp(5'000'011);
  {
    const Tensor x = upload(values, {5'000'011});
    EXPECT_GE(used_bytes(), values.size() * sizeof(float));
    EXPECT_EQ(x.get<float>(), values);
    const Floats doubled = (gpu().borrow(std::span{values}, {5'000'011}) + x).get<float>();
    EXPECT_TRUE(std::ranges::equal(doubled, values, [](float a, float b) { return a == 2 * b; }));
  }
  EXPECT_TRUE(eventually([&] { return used_bytes() == 0; }));
}

TEST_P(ClientTest, AValueWithALiveHandleIsKeptUnlessItIsLarge) {
  const Tensor column = upload(ramp(100), {100, 1});
  const Tensor shifted = column + 1;
  const Tensor outer = shifted + transpose(column);
  EXPECT_EQ(max(outer + 1).item<float>(), 200);
  EXPECT_TRUE(eventually([&] { return engine_->status().leased_tensors == 1; }));
  EXPECT_EQ(used_bytes(), 512);
  gpu().wait(outer);
  EXPECT_GE(used_bytes(), 40'000);
}

TEST_P(ClientTest, ALoopThatIsNeverReadSendsItself) {
  Tensor x = upload({0}, {1});
  for (int i = 0; i < 20'000; ++i) x = x + 1;
  EXPECT_TRUE(eventually([&] { return jobs_ > 10; }));
  EXPECT_LT(engine_->status().leased_tensors, 40);
  EXPECT_EQ(x.item<float>(), 20'000);
}

TEST_P(ClientTest, TheErrorOfAnUnawaitedJobReachesWhatUsesIt) {
  const Tensor column = upload(ramp(26'000), {26'000, 1});
  const Tensor huge = column + transpose(column);
  gpu().eval(huge);
  EXPECT_EQ(reason_from([&] { sum(huge).item<float>(); }), "OUT_OF_MEMORY");
  EXPECT_EQ(reason_from([&] { gpu().wait(huge); }), "OUT_OF_MEMORY");
  EXPECT_EQ(max(column).item<float>(), 25'999);
}

TEST_P(ClientTest, ARecordingSurvivesAFailedJob) {
  gpu().put("w", upload({1}, {1}));
  const Tensor next = gpu().named("w") + 1;
  gpu().remove("w");
  EXPECT_EQ(reason_from([&] { next.item<float>(); }), "NAME_NOT_FOUND");
  gpu().put("w", upload({5}, {1}));
  EXPECT_EQ(next.item<float>(), 6);
}

TEST_P(ClientTest, NamesHaveGenerations) {
  const TensorInfo first = gpu().put("w", upload({1}, {1}), {.if_generation = 0});
  const Tensor pinned = gpu().named("w", first.generation);
  gpu().put("w", pinned + 1, {.if_generation = first.generation});
  EXPECT_GT(gpu().info("w").generation, first.generation);
  EXPECT_EQ(reason_from([&] { pinned.item<float>(); }), "GENERATION_MISMATCH");
  EXPECT_EQ(reason_from([&] { gpu().remove("w", first.generation); }), "GENERATION_MISMATCH");
  EXPECT_EQ(gpu().list().at(0).type, first.type);
}

TEST_P(ClientTest, AStripedDownloadDuringReplacesGivesOneWholeValue) {
  gpu().put("w", upload(Floats(3 << 20), {3 << 20}));
  const Tensor w = gpu().named("w");
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) gpu().put("w", w + 1);
  });
  float first_seen = -1;
  for (int changes = 0; changes < 5;) {
    const Floats got = w.get<float>();
    ASSERT_EQ(std::ranges::count(got, got[0]), got.size());
    changes += std::exchange(first_seen, got[0]) != got[0] ? 1 : 0;
  }
}

TEST_P(ClientTest, ThreadsShareAClientAndItsTensors) {
  const Tensor shared = upload(Floats(40'000, 1), {40'000}) + 1;
  std::vector<std::jthread> threads(6);
  for (int t = 0; t < 6; ++t) {
    threads[t] = std::jthread([&, t] {
      for (int i = 0; i < 20; ++i) EXPECT_EQ(sum(shared + t).item<float>(), 40'000 * (2 + t));
    });
  }
}

TEST_P(ClientTest, AnIdleClientKeepsItsLeaseAndClosesItAtTheEnd) {
  {
    const Floats values = ramp(100'000);
    const Tensor x = Client(address_, {.lease_ttl = 2s}).upload(std::span{values}, {100'000});
    must(engine_->tensors().open_lease("default", 2500ms));
    ASSERT_TRUE(eventually([&] { return engine_->status().leases < 2; }));
    EXPECT_EQ(x.get<float>(), values);
  }
  EXPECT_EQ(engine_->status().leases, 0);
}

TEST_P(ClientTest, AfterARestartOldTensorsAreGoneAndNewOnesWork) {
  const Tensor old = upload(ramp(100'000), {100'000});
  stop();
  serve(must(open_backend(GetParam(), kMemoryBytes)), address_);
  EXPECT_NO_THROW(upload(ramp(100'000), {100'000}));
  EXPECT_EQ(reason_from([&] { sum(old).item<float>(); }), "LEASE_GONE");
  EXPECT_EQ(sum(upload({1, 2}, {2})).item<float>(), 3);
}

TEST_P(ClientTest, ACallThatCannotFinishEndsByCancelOrDeadline) {
  // A job that holds most of the memory and waits for an upload keeps other large ones waiting.
  const std::string lease = must(engine_->tensors().open_lease("default", 60s));
  const TensorType type{DType::kInt8, {200 << 20}};
  const std::size_t devices = engine_->status().devices.size();
  for (std::uint32_t device = 0; device < devices; ++device) {
    const LeasedId id{lease, device};
    must(engine_->uploads().open("default", id, type, {device}));
    const Program stuck{
        {TensorRef{id, type}}, {{ElementwiseOp::kAdd, {0, 0}}}, {{1, NameWrite{"y"}}}};
    engine_->jobs().execute({"default"}, {.program = stuck, .done = [](const auto&) {}});
    ASSERT_TRUE(eventually([&] { return engine_->status().devices[device].running_jobs == 1; }));
  }

  const Floats values = ramp(6000);
  const auto large = [&](const Client& client) {
    const Tensor column = client.upload(std::span{values}, {6000, 1});
    // With a reduction in it, the job cannot be spread over the room that the devices have left.
    return max(column) + column + transpose(column);
  };
  auto future = large(gpu()).get_async<float>();
  ASSERT_TRUE(eventually([&] { return engine_->status().jobs == devices + 1; }));
  EXPECT_FALSE(future.ready());
  future.cancel();
  EXPECT_EQ(reason_from([&] { future.get(); }), "CANCELLED");

  ASSERT_TRUE(eventually([&] { return engine_->status().jobs == devices; }));

  // These need no transfer, so they wait on the pipeline alone.
  const Tensor stuck = large(gpu());
  gpu().eval(stuck);
  auto small = max(stuck).get_async<float>();
  EXPECT_FALSE(small.ready(1ms));
  {
    const std::jthread canceller([&] {
      EXPECT_TRUE(eventually([&] { return engine_->status().jobs == devices + 2; }));
      small.cancel();
    });
    EXPECT_EQ(reason_from([&] { small.get(); }), "CANCELLED");
  }

  const Client hasty(address_, {.deadline = 2s});
  const Tensor late = large(hasty);
  hasty.eval(late);
  auto later = max(late).get_async<float>();
  EXPECT_EQ(reason_from([&] { hasty.wait(large(hasty)); }), "DEADLINE_EXCEEDED");
  EXPECT_EQ(reason_from([&] { hasty.wait(late); }), "DEADLINE_EXCEEDED");
  EXPECT_EQ(reason_from([&] { later.get(); }), "DEADLINE_EXCEEDED");
  // The client would wait at its end for the job that it has sent with `eval`.
  stop();
}

TEST_P(ClientTest, AWriteDoesNotOvertakeAnUnawaitedJobThatReadsTheName) {
  for (int i = 0; i < 50; ++i) {
    gpu().put("w", upload({1}, {1}));
    const Tensor next = gpu().named("w") + 1;
    gpu().eval(next);
    if (i % 2 == 0) {
      gpu().remove("w");
    } else {
      gpu().put("w", upload({5}, {1}));
    }
    ASSERT_EQ(next.item<float>(), 2);
  }
}

TEST_P(ClientTest, AJobTakesManyBorrowedOperands) {
  const Floats ones(50'000, 1);
  Tensor total = upload({0}, {1});
  for (int i = 0; i < 7; ++i) total = total + gpu().borrow(std::span{ones}, {50'000});
  EXPECT_EQ(total.get<float>(), Floats(50'000, 7));
}

TELEMAT_ON_EVERY_BACKEND(ClientTest);
TELEMAT_ON_FOUR_DEVICES(ClientTest);

}  // namespace
}  // namespace telemat::testing

int main(int argc, char** argv) {
  telemat::tune_process();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
