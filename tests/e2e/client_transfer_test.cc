// How the C++ client moves large tensors, against a real server with a local socket.
#include <thread>

#include "server/local/local_server.h"
#include "tests/e2e/client_fixture.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20;
/// A few slots of the ring, with an end that is no multiple of anything.
constexpr std::int64_t kLong = 2'500'003;

Floats times(Floats values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

class TransferTest : public BackendTest {
 protected:
  static constexpr std::size_t kDeviceBytes = 256 * kMebibyte;
  static constexpr std::size_t kSharedBytes = 96 * kMebibyte;

  std::size_t memory_bytes() const override { return kDeviceBytes; }

  void start(Devices devices) override { serve(std::move(devices), "127.0.0.1:0"); }

  void serve(Devices devices, const std::string& address) {
    EngineOptions options{.local_directory = ""};
    options.limits.max_shared_memory = kSharedBytes;
    engine_ = must(Engine::open(std::move(devices), options));
    server_ = must(rpc::RpcServer::start(*engine_, {address}, 4));
    local_ = must(local::LocalServer::start(*engine_));
    address_ = "127.0.0.1:" + std::to_string(server_->ports()[0]);
  }

  void restart() {
    local_.reset();
    server_.reset();
    engine_.reset();
    serve(must(open_backend(GetParam(), kDeviceBytes)), address_);
  }

  Client connect(ClientOptions options = {}) const { return Client(address_, std::move(options)); }
  /// One client for each way that bytes can go.
  std::array<Client, 2> both_ways(ClientOptions options = {}) const {
    const Client shared = connect(options);
    options.use_shared_memory = false;
    return {shared, connect(options)};
  }
  std::size_t shared_bytes() const { return engine_->shared_memory_bytes(); }

  /// Starts a job that takes most of the memory, and waits for an upload that never comes.
  void block_the_device() {
    const std::string lease =
        must(engine_->tensors().open_lease("default", std::chrono::minutes{1}));
    const TensorType type{DType::kInt8, {100 << 20}};
    const LeasedId id{lease, 1};
    must(engine_->uploads().open("default", id, type, {}));
    engine_->jobs().execute({"default"}, JobOrder{.program = {{TensorRef{id, type}},
                                                              {{ElementwiseOp::kAdd, {0, 0}}},
                                                              {{1, NameWrite{"late"}}}},
                                                  .done = [](const auto&) {}});
    ASSERT_TRUE(eventually([&] { return engine_->status().devices[0].running_jobs == 1; }));
  }

  std::unique_ptr<Engine> engine_;
  std::unique_ptr<rpc::RpcServer> server_;
  std::unique_ptr<local::LocalServer> local_;
  std::string address_;
};

TEST_P(TransferTest, SharedArraysAreUsedInPlaceAndDetachWhenFreed) {
  const Client gpu = connect();
  {
    const SharedArray<float> in = gpu.allocate<float>(kLong + 5);
    const SharedArray<float> out = gpu.allocate<float>(kLong + 2);
    ASSERT_TRUE(in.is_shared() && out.is_shared());
    EXPECT_EQ(std::ranges::count(in, 0), in.size());
    const std::size_t attached = shared_bytes();
    EXPECT_GE(attached, 2 * kLong * sizeof(float));
    std::iota(in.begin(), in.end(), -5.0F);
    (gpu.borrow(in.span().subspan(5), {kLong}) * 2).get_into(out.span().subspan(1, kLong));
    EXPECT_TRUE(std::ranges::equal(out.span().subspan(1, kLong), times(ramp(kLong), 2)));
    EXPECT_EQ(out[0] + out[kLong + 1], 0);
    EXPECT_EQ(shared_bytes(), attached) << "no ring is needed";
  }
  EXPECT_EQ(shared_bytes(), 0);
  EXPECT_EQ(gpu.allocate<float>(0).size(), 0);
  EXPECT_EQ(reason_from([&] { gpu.allocate<float>(std::size_t{1} << 45); }), "OUT_OF_MEMORY");
}

TEST_P(TransferTest, OrdinaryArraysGoThroughARingThatIsAttachedOnce) {
  const Floats values = ramp(kLong);
  {
    const Client gpu = connect();
    const auto sum_of_two = [&] {
      return (gpu.borrow(std::span{values}, {kLong}) + gpu.borrow(std::span{values}, {kLong}))
          .get<float>();
    };
    EXPECT_EQ(sum_of_two(), times(values, 2));
    const std::size_t ring = shared_bytes();
    EXPECT_GT(ring, 0);
    EXPECT_EQ(sum_of_two(), times(values, 2));
    EXPECT_EQ(gpu.upload(std::span{values}, {kLong}).get<float>(), values);
    EXPECT_EQ(shared_bytes(), ring);
  }
  EXPECT_TRUE(eventually([&] { return shared_bytes() == 0; }));
}

TEST_P(TransferTest, AProductOfBorrowedOperandsIsRightEveryWayAndEveryTime) {
  constexpr std::int64_t kRows = 6001;
  constexpr std::int64_t kSide = 150;
  const Floats a = ramp(kRows * kSide);
  Floats expected = a;
  Floats mirror(kSide * kSide);
  for (std::int64_t i = 0; i < kSide; ++i) mirror[i * kSide + kSide - 1 - i] = 1;
  for (auto row = expected.begin(); row != expected.end(); row += kSide)
    std::reverse(row, row + kSide);
  for (const Client& gpu : both_ways()) {
    const SharedArray<float> b = gpu.allocate<float>(mirror.size());
    std::ranges::copy(mirror, b.begin());
    // Later rounds know the connections' pace, and cut the bytes otherwise.
    for (int round = 0; round < 4; ++round) {
      const Tensor c =
          matmul(gpu.borrow(std::span{a}, {kRows, kSide}), gpu.borrow(b.span(), {kSide, kSide}),
                 {.precision = Precision::kNative});
      ASSERT_EQ(c.get<float>(), expected);
    }
  }
}

TEST_P(TransferTest, OneConnectionCarriesBothWaysInChunksOfAnySize) {
  const Floats values = ramp(2 * kLong);
  const Client gpu =
      connect({.connections = 1, .chunk_bytes = 100'001, .use_shared_memory = false});
  for (const float factor : {2.0F, 3.0F}) {
    EXPECT_EQ((gpu.borrow(std::span{values}, {2 * kLong}) * factor).get<float>(),
              times(values, factor));
  }
}

TEST_P(TransferTest, AResultMayTakeTheMemoryOfItsOperand) {
  for (const Client& gpu : both_ways()) {
    Floats memory = ramp(2 * kLong);
    const std::span all{memory};
    (gpu.borrow(all.first(kLong), {kLong}) * 2).get_into(all.subspan(kLong / 2, kLong));
    EXPECT_TRUE(std::ranges::equal(all.subspan(kLong / 2, kLong), times(ramp(kLong), 2)));
  }
}

TEST_P(TransferTest, AJobThatFailsLateFailsItsDownload) {
  std::vector<std::int64_t> indices(1 << 20);
  indices.back() = 7;
  for (const Client& gpu : both_ways()) {
    const Tensor picked = take(gpu.arange(7), gpu.borrow(std::span{indices}, {1 << 20}), 0);
    EXPECT_EQ(reason_from([&] { picked.get<std::int64_t>(); }), "INDEX_OUT_OF_RANGE");
  }
}

TEST_P(TransferTest, WithoutSharedMemoryBytesGoOverTheNetwork) {
  const Floats values = ramp(kLong);
  const auto works = [&](const Client& gpu) {
    const SharedArray<float> out = gpu.allocate<float>(kLong);
    (gpu.borrow(std::span{values}, {kLong}) * 3).get_into(out.span());
    EXPECT_FALSE(out.is_shared());
    EXPECT_TRUE(std::ranges::equal(out, times(values, 3)));
  };
  works(connect({.use_shared_memory = false}));
  EXPECT_EQ(shared_bytes(), 0);
  {
    const Client greedy = connect();
    const SharedArray<std::uint8_t> all = greedy.allocate<std::uint8_t>(kSharedBytes);
    ASSERT_TRUE(all.is_shared());
    works(connect());
  }
  local_.reset();
  works(connect());
}

TEST_P(TransferTest, ATransferGoesOnOverTheNetworkWhenTheSocketCloses) {
  const Floats values = ramp(3 * kLong);
  for (const bool downloading : {false, true}) {
    std::once_flag once;
    const Client gpu = connect({.on_progress = [&](const Progress& progress) {
      if (downloading && progress.received_bytes == 0) return;
      std::call_once(once, [&] { local_.reset(); });
    }});
    EXPECT_EQ((gpu.borrow(std::span{values}, {3 * kLong}) * 2).get<float>(), times(values, 2));
    ASSERT_EQ(local_, nullptr);
    local_ = must(local::LocalServer::start(*engine_));
  }
}

TEST_P(TransferTest, AnArrayOutlivesItsServerAndItsClient) {
  SharedArray<float> array;
  {
    const Client gpu = connect();
    array = gpu.allocate<float>(100'000);
    std::ranges::fill(array, 2);
    const Tensor old = gpu.upload(array.span(), {100'000});
    restart();
    EXPECT_EQ(reason_from([&] { old.get<float>(); }), "LEASE_GONE");
    EXPECT_EQ(sum(gpu.borrow(array.span(), {100'000})).item<float>(), 200'000);
    EXPECT_GE(shared_bytes(), 400'000);
    EXPECT_LT(shared_bytes(), kMebibyte) << "no ring is needed";
  }
  EXPECT_TRUE(eventually([&] { return shared_bytes() == 0; }));
  EXPECT_EQ(std::ranges::count(array, 2), array.size());
}

TEST_P(TransferTest, ADownloadThatCannotFinishEndsByCancelOrDeadline) {
  block_the_device();
  const auto large = [](const Client& gpu) { return gpu.ones({80 << 20}, DType::kInt8); };
  for (const Client& gpu : both_ways()) {
    auto future = gpu.get_async(large(gpu));
    ASSERT_TRUE(eventually([&] { return engine_->status().jobs == 2; }));
    future.cancel();
    EXPECT_EQ(reason_from([&] { future.get(); }), "CANCELLED");
    ASSERT_TRUE(eventually([&] { return engine_->status().jobs == 1; }));
  }
  for (const Client& gpu : both_ways({.deadline = std::chrono::milliseconds{300}})) {
    EXPECT_EQ(reason_from([&] { gpu.get(large(gpu)); }), "DEADLINE_EXCEEDED");
  }
}

TEST_P(TransferTest, ProgressNeverGoesBackAndEndsAtTheTotals) {
  const Floats values = ramp(kLong);
  std::vector<Progress> seen;
  for (const Client& gpu :
       both_ways({.on_progress = [&](const Progress& now) { seen.push_back(now); }})) {
    seen.clear();
    astype(gpu.borrow(std::span{values}, {kLong}), DType::kFloat64).get<double>();
    ASSERT_GT(seen.size(), 4);
    EXPECT_TRUE(std::ranges::is_sorted(seen, {}, &Progress::sent_bytes));
    EXPECT_TRUE(std::ranges::is_sorted(seen, {}, &Progress::received_bytes));
    EXPECT_EQ(seen.front().total_send_bytes, 4 * kLong);
    EXPECT_EQ(seen.front().total_receive_bytes, 8 * kLong);
    EXPECT_EQ(seen.back().sent_bytes, 4 * kLong);
    EXPECT_EQ(seen.back().received_bytes, 8 * kLong);
  }
}

TEST_P(TransferTest, ManyThreadsTransferAtOnce) {
  constexpr std::int64_t kCount = 270'000;
  for (const Client& gpu : both_ways()) {
    // There are more than the ring and the socket have room for.
    std::vector<std::jthread> threads(24);
    for (std::size_t t = 0; t < threads.size(); ++t) {
      threads[t] = std::jthread([&, t] {
        const SharedArray<float> shared = gpu.allocate<float>(t % 2 * kCount);
        Floats plain(kCount);
        const std::span<float> in = t % 2 == 1 ? shared.span() : std::span{plain};
        std::ranges::fill(in, t);
        EXPECT_EQ((gpu.borrow(in, {kCount}) + 1).get<float>(), Floats(kCount, t + 1));
      });
    }
  }
}

TEST_P(TransferTest, AnUploadHasTheRoomOfATensorThatWasJustDropped) {
  const std::vector<std::int8_t> bytes(8 * kMebibyte, 1);
  const Shape shape{std::ssize(bytes)};
  const std::string lease = must(engine_->tensors().open_lease("default", std::chrono::minutes{1}));
  must(engine_->uploads().open("default", {lease, 1}, {DType::kInt8, {243 << 20}}, {}));
  for (const bool borrowed : {false, true}) {
    for (const Client& gpu : both_ways()) {
      ASSERT_TRUE(eventually([&] { return engine_->status().leased_tensors == 1; }));
      for (int i = 0; i < 3; ++i) {
        const Tensor x =
            borrowed ? gpu.borrow(std::span{bytes}, shape) : gpu.upload(std::span{bytes}, shape);
        if (!borrowed) continue;
        EXPECT_EQ(max(x).item<std::int8_t>(), 1);
      }
    }
  }
}

TEST_P(TransferTest, MoreOperandsThanSlotsOrStreamsAllArrive) {
  const Floats values = ramp(300'000);
  for (const Client& gpu : both_ways()) {
    Tensor total = gpu.borrow(std::span{values}, {300'000});
    for (int i = 1; i < 9; ++i) total = total + gpu.borrow(std::span{values}, {300'000});
    EXPECT_EQ(total.get<float>(), times(values, 9));
  }
}

TEST_P(TransferTest, APutWhoseOperandIsRefusedFailsAndWritesNothing) {
  const std::vector<std::int8_t> bytes(8 * kMebibyte, 1);
  const std::string lease = must(engine_->tensors().open_lease("default", std::chrono::minutes{1}));
  must(engine_->uploads().open("default", {lease, 1}, {DType::kInt8, {243 << 20}}, {}));
  for (const Client& gpu : both_ways({.deadline = std::chrono::seconds{20}})) {
    ASSERT_TRUE(eventually([&] { return engine_->status().leased_tensors == 1; }));
    const auto operand = [&] { return gpu.borrow(std::span{bytes}, {std::ssize(bytes)}); };
    EXPECT_EQ(reason_from([&] { gpu.put("w", max(operand() + operand() + operand())); }),
              "OUT_OF_MEMORY");
    EXPECT_TRUE(gpu.list().empty());
  }
}

TELEMAT_ON_EVERY_BACKEND(TransferTest);

}  // namespace
}  // namespace telemat::testing
