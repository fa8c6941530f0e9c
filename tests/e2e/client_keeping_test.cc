// What the C++ client keeps on the server, and when a recording sends itself.
#include <malloc.h>

#include "tests/e2e/client_fixture.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;

class ClientKeeping : public ClientFixture {
 protected:
  std::uint64_t leased() { return engine_->status().leased_tensors; }
  bool comes_to_hold(std::uint64_t tensors) {
    return eventually([&] { return leased() == tensors; });
  }
  /// Whether reading the tensor would run that operation.
  bool would_run(const std::string& operation, const Tensor& tensor) {
    return launches_of(operation, gpu().explain(tensor)) > 0;
  }
  /// A matrix of ones, made from next to nothing.
  Tensor lazy_square(std::int64_t side) {
    return upload(Floats(side, 1), {side, 1}) * upload(Floats(side, 1), {side});
  }
};

TEST_P(ClientKeeping, TemporariesViewsAndConstantsAreNotKept) {
  const Tensor x = upload(ramp(100), {100});
  const Tensor view = reshape(x, {10, 10});
  const Tensor constant = gpu().eye(10, {.dtype = DType::kFloat32});
  const Tensor total = sum(-(view * constant) + 1);
  EXPECT_EQ(total.item<float>(), 100 - 495);
  EXPECT_EQ(leased(), 0);
}

TEST_P(ClientKeeping, ASmallResultStaysInTheClient) {
  const Tensor square = matmul(upload({1, 2, 3, 4}, {2, 2}), upload({1, 2, 3, 4}, {2, 2}));
  const Tensor awaited = -square;
  EXPECT_EQ(square.get<float>(), (Floats{7, 10, 15, 22}));
  EXPECT_EQ(awaited.get_async<float>().get(), (Floats{-7, -10, -15, -22}));
  EXPECT_EQ(square.get<float>(), (Floats{7, 10, 15, 22}));
  EXPECT_EQ(awaited.get_async<float>().get(), (Floats{-7, -10, -15, -22}));
  EXPECT_EQ(jobs_, 2);
  EXPECT_FALSE(would_run("matmul", square + 1));
  EXPECT_EQ(engine_->status().leases, 0);
  gpu().wait(square);
  EXPECT_EQ(leased(), 1);
}

TEST_P(ClientKeeping, ALargerResultStaysOnTheServer) {
  const Tensor next = upload(ramp(20'000), {20'000}) + 1;
  EXPECT_EQ(next.get_async<float>().get().back(), 20'000);
  EXPECT_FALSE(would_run("add", max(next)));
  EXPECT_TRUE(comes_to_hold(1));
}

TEST_P(ClientKeeping, WhatAnotherRecordingUsesIsKept) {
  Tensor shared = exp(upload({0, 0}, {2}));
  const Tensor later = shared + 1;
  const Tensor now = sum(std::move(shared));
  EXPECT_EQ(now.item<float>(), 2);
  EXPECT_FALSE(would_run("exp", later));
  EXPECT_EQ(leased(), 1);
  EXPECT_EQ(later.get<float>(), (Floats{2, 2}));
  EXPECT_TRUE(comes_to_hold(0));
}

TEST_P(ClientKeeping, WhatALiveViewShowsIsKept) {
  const Tensor view = transpose(broadcast_to(exp(upload({0, 0}, {2})), {500, 2}));
  EXPECT_EQ(sum(view).item<float>(), 1000);
  EXPECT_FALSE(would_run("exp", max(view)));
  EXPECT_TRUE(comes_to_hold(1));
  EXPECT_LT(used_bytes(), 4000);
}

TEST_P(ClientKeeping, GeneratedMatricesAreMadeOnce) {
  const Tensor random = gpu().uniform({100, 100}, 1);
  const Tensor banded = gpu().eye(100) + gpu().eye(100, {.diagonal = 1});
  gpu().get(sum(random));
  gpu().get(sum(banded));
  EXPECT_TRUE(comes_to_hold(2));
  EXPECT_GE(used_bytes(), 160'000);
}

TEST_P(ClientKeeping, BothResultsOfTopKComeFromOneJob) {
  const auto [values, indices] = topk(exp(upload({1, 3, 2}, {3})), 3);
  values.get<float>();
  EXPECT_FALSE(would_run("exp", indices));
  EXPECT_EQ(indices.get<std::int64_t>(), (std::vector<std::int64_t>{1, 2, 0}));

  const Tensor alone = topk(upload({1, 3, 2}, {3}), 1).values;
  EXPECT_EQ(alone.item<float>(), 3);
  EXPECT_EQ(leased(), 0);
  EXPECT_EQ(jobs_, 2);
}

TEST_P(ClientKeeping, AHugeValueWithALiveHandleIsNotBuilt) {
  const Tensor table = gpu().uniform({10'000'000, 4}, 1, DType::kFloat32);
  const Tensor scores = matmul(upload(Floats(4000, 1), {1000, 4}), transpose(table));
  const Tensor masked = scores - gpu().eye(1000, {10'000'000, 0, DType::kFloat32});
  EXPECT_LT(gpu().explain(argmax(masked, 1)).devices.at(0).kept_bytes, 200 * kMiB);
}

TEST_P(ClientKeeping, AJobWithNoRoomToKeepRunsWithout) {
  const Tensor x = gpu().ones({300 * kMiB}, DType::kUInt8);
  gpu().wait(x);
  const Tensor next = x + 1;
  EXPECT_EQ(max(next).item<std::uint8_t>(), 2);
  EXPECT_EQ(slice(next, {{0, 1}}).get_async<std::uint8_t>().get().at(0), 2);
  EXPECT_EQ(leased(), 1);
}

TEST_P(ClientKeeping, ARecordingThatPinsMuchSendsItself) {
  Tensor total = upload({0}, {});
  for (int i = 0; i < 30; ++i) {
    const Tensor batch = gpu().full({6 * kMiB}, i, DType::kFloat32);
    gpu().wait(batch);
    total = total + max(batch);
    ASSERT_TRUE(eventually([&] { return used_bytes() < 128 * kMiB; }));
  }
  EXPECT_EQ(total.item<float>(), 435);
}

TEST_P(ClientKeeping, ALargeTensorThatIsStillInUseIsNoReasonToSend) {
  Tensor table = gpu().ones({20, 1 * kMiB}, DType::kFloat32);
  gpu().wait(table);
  jobs_ = 0;
  Tensor total = max(table);
  table = transpose(table);
  for (int i = 0; i < 3; ++i) total = total + max(table);
  EXPECT_EQ(total.item<float>(), 4);
  EXPECT_EQ(jobs_, 1);
}

TEST_P(ClientKeeping, ALongRecordingLeavesAHugeValueUnbuilt) {
  const Tensor start = upload({0}, {});
  Tensor step = start;
  Tensor huge = lazy_square(5000);
  Tensor repeated = start;
  for (int i = 0; i < 600; ++i) {
    step = step + 1;
    huge = huge + step;
    repeated = broadcast_to(step, {100'000, 100'000});
  }
  EXPECT_TRUE(eventually([&] { return jobs_ > 0; }));
  EXPECT_EQ(slice(repeated, {{0, 1}, {0, 1}}).item<float>(), 600);
  gpu().wait(step);
  EXPECT_LT(used_bytes(), kMiB);
  EXPECT_TRUE(would_run("multiply", transpose(huge)));
}

TEST_P(ClientKeeping, RecordingsOfAnyDepthOrWidthFitInPrograms) {
  Tensor views = upload({1, 2, 3, 4}, {2, 2});
  for (int i = 0; i < 10'001; ++i) views = transpose(views);
  EXPECT_EQ(views.get<float>(), (Floats{1, 3, 2, 4}));

  Tensor counter = gpu().zeros({1000}, DType::kInt64);
  for (int i = 0; i < 10'000; ++i) counter = reshape(counter + 1, {-1});
  EXPECT_EQ(max(counter).item<std::int64_t>(), 10'000);

  std::vector<Tensor> parts(25);
  for (Tensor& part : parts) {
    part = upload({0}, {1});
    for (int i = 0; i < 200; ++i) part = part + 1;
  }
  EXPECT_EQ(concatenate(std::move(parts)).get<float>(), Floats(25, 200));
}

TEST_P(ClientKeeping, SendingCanBeTurnedOff) {
  const Client quiet(address_, {.send_long_recordings = false});
  Tensor x = quiet.zeros({1});
  for (int i = 0; i < 100'000; ++i) x = x + 1;
  EXPECT_EQ(engine_->status().leases, 0);
  EXPECT_EQ(reason_from([&] { x.item<double>(); }), "LIMIT_EXCEEDED");
}

/// Written with no thought for what is kept. The floors let it go on after it has converged.
struct ConjugateGradients {
  void step() {
    const Tensor ap = matmul(a, p);
    const Tensor alpha = residual / maximum(sum(p * ap), 1e-200);
    x = x + alpha * p;
    r = r - alpha * ap;
    const Tensor next = sum(r * r);
    p = r + next / maximum(residual, 1e-200) * p;
    residual = next;
  }

  Tensor a, x, r, p, residual;
};

/// The server is in this process, so this is the heap of both ends.
std::size_t heap_bytes() {
#if __GLIBC_PREREQ(2, 33)
  const auto heap = mallinfo2();
#else
  const auto heap = mallinfo();
#endif
  return heap.uordblks + heap.hblkhd;
}

/// The least and greatest of some readings.
struct Band {
  void note(std::uint64_t reading) {
    low = std::min(low, reading);
    high = std::max(high, reading);
  }

  std::uint64_t low = UINT64_MAX;
  std::uint64_t high = 0;
};

TEST_P(ClientKeeping, NaiveConjugateGradientsHoldSteadyAndRecomputeNothing) {
  const char* large = std::getenv("TELEMAT_TEST_LARGE");
  const int steps = large != nullptr && std::string(large) == "1" ? 100'000 : 2000;
  constexpr std::int64_t kSize = 128;
  gpu().get(matmul(gpu().ones({kSize, kSize}), gpu().ones({kSize})));
  std::string product;
  for (const std::string& method : last_job().methods) {
    if (method != "map" && method != "reduce") product = method;
  }
  std::atomic<int> jobs_with_products = 0;
  const Client client(address_, {.on_job = [&](const JobReport& job) {
                        jobs_with_products += std::ranges::count(job.methods, product);
                      }});

  const Tensor b = client.uniform({kSize}, 1);
  const Tensor a = 2.001 * client.eye(kSize) - client.eye(kSize, {.diagonal = 1}) -
                   client.eye(kSize, {.diagonal = -1});
  ConjugateGradients solver{a, client.zeros({kSize}), b, b, sum(b * b)};
  std::array<Band, 4> device, tensors, heap;
  for (int i = 0; i < steps; ++i) {
    solver.step();
    if (i < 300) {
      ASSERT_LE(launches_of("matmul", client.explain(solver.residual)), 1);
    }
    ASSERT_GE(solver.residual.item<double>(), 0);
    if (i % 8 != 0) continue;
    const int quarter = i * 4 / steps;
    device[quarter].note(used_bytes());
    tensors[quarter].note(leased());
    heap[quarter].note(heap_bytes());
  }
  EXPECT_EQ(launches_of("matmul", client.explain(solver.x)), 0);
  client.wait(solver.x);
  EXPECT_TRUE(eventually([&] { return jobs_with_products >= steps; }));
  EXPECT_EQ(jobs_with_products, steps);
  EXPECT_LT(norm(matmul(a, solver.x) - b).item<double>(), 1e-8);
  for (int quarter = 1; quarter < 4; ++quarter) {
    EXPECT_LT(device[quarter].high, kMiB);
    EXPECT_LT(tensors[quarter].high, 1000);
  }
  EXPECT_LT(tensors[3].low, 100);
  EXPECT_LT(heap[3].low, heap[1].low + kMiB / 4);
}

TELEMAT_ON_EVERY_BACKEND(ClientKeeping);

}  // namespace
}  // namespace telemat::testing
