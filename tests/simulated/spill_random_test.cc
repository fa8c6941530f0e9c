// Three tenants' random work on more tensors than the devices hold.
#include "tests/simulated/memory_fixture.h"

namespace telemat::testing {
namespace {

class Pressure {
 public:
  /// Without `tight`, there are no quotas and the host holds everything.
  Pressure(std::uint64_t seed, std::size_t devices, bool tight)
      : random_(seed),
        devices_(devices),
        tight_(tight),
        bound_kib_(tight ? 24 * devices : 1 << 20),
        rig_({.devices = devices, .capacity_bytes = kDeviceKib * kKiB, .seed = seed},
             spilling_up_to(bound_kib_)) {
    if (tight) rig_.scheduler().set_terms({{"a", {.memory_bytes = quota_bytes()}}});
  }

  void run() {
    for (int round = 0; round < 150; ++round) {
      act();
      for (std::size_t steps = below(4) == 0 ? below(200) : below(8); steps > 0; --steps) step();
      review();
    }
    while (!unsent_.empty()) send_rest();
    rig_.settle();
    review();
    EXPECT_TRUE(orders_.empty()) << "a job never ended";
    EXPECT_EQ(open_reads_, 0);
    for (const Tensor& tensor : tensors_)
      EXPECT_EQ(rig_.download(tensor.held), bytes_in(tensor.bytes));
    tensors_.clear();
    rig_.forget();
    rig_.settle();
    expect_all_free();
  }

  int spills = 0;
  int successes = 0;
  int refusals = 0;

 private:
  static constexpr std::size_t kDeviceKib = 64;

  struct Tensor {
    Tenant tenant;
    Held held;
    InlineTensor bytes;
  };
  struct Order {
    Tenant tenant;
    const Answer* answer;
    std::shared_ptr<JobSignals> signals;
    std::variant<std::int64_t, InlineTensor> expected;
  };

  std::size_t below(std::size_t end) { return random_() % end; }
  std::size_t quota_bytes() const { return 40 * devices_ * kKiB; }
  Tenant any_tenant() { return {static_cast<char>('a' + below(3))}; }

  /// An upload that waited for its quota may be refused after all.
  void drop_refused_uploads() {
    std::erase_if(tensors_, [&](const Tensor& tensor) {
      const Status& failure = tensor.held.value->failure();
      EXPECT_TRUE(failure.ok() || (tight_ && has_reason(failure, reason::kQuotaExceeded)));
      return !failure.ok();
    });
  }

  void act() {
    const std::size_t choice = tensors_.empty() ? 0 : below(20);
    if (choice < 5) return upload();
    if (choice < 7) return send_rest();
    if (choice < 15) return submit();
    if (choice < 17) return read();
    if (choice < 18 && !orders_.empty()) {
      orders_[below(orders_.size())].signals->stop = error(reason::kCallCancelled, "cancelled");
      return;
    }
    tensors_.erase(tensors_.begin() + static_cast<std::ptrdiff_t>(below(tensors_.size())));
  }

  void upload() {
    Placement placement;
    if (below(3) == 0) placement.device = below(devices_);
    placement.shard = !placement.device && below(3) == 0;
    const std::size_t rows = (1 + below(16)) * (placement.shard ? devices_ : 1);
    Tensor tensor{any_tenant(), {}, noise(static_cast<std::int64_t>(rows), random_())};
    const std::uint64_t spilled = rig_.status().spilled_bytes;
    const StatusOr<ValueRef> value =
        rig_.scheduler().allocate(tensor.tenant, tensor.bytes.type, placement);
    if (!value.ok()) {
      EXPECT_EQ(rig_.status().spilled_bytes, spilled);
      return;
    }
    tensor.held = {tensor.bytes.type, *value};
    tensors_.push_back(tensor);
    rig_.send(*value, tensor.bytes, {0, tensor.bytes.bytes.size() / 2});
    unsent_.push_back(std::move(tensor));
    if (below(3) > 0 || unsent_.size() > 1) send_rest();
  }

  void send_rest() {
    if (unsent_.empty()) return;
    const Tensor& tensor = unsent_.front();
    const std::size_t half = tensor.bytes.bytes.size() / 2;
    rig_.send(tensor.held.value, tensor.bytes, {half, half});
    unsent_.pop_front();
  }

  void submit() {
    const Tensor& input = tensors_[below(tensors_.size())];
    Order order{input.tenant, nullptr, std::make_shared<JobSignals>(), sum_in(input.bytes)};
    Task task = summing(input.held);
    if (const std::size_t kind = below(4); kind == 0) {
      const auto size = static_cast<std::int64_t>(1 + below(30));
      task = working_in(size);
      order.expected = size * 1024;
    } else if (kind == 1) {
      std::vector<std::int8_t> numbers = values_of<std::int8_t>(input.bytes.bytes);
      for (std::int8_t& number : numbers) number = static_cast<std::int8_t>(number * 2);
      task = doubling(input.held);
      order.expected = tensor_of(numbers, input.bytes.type.shape);
    }
    if (!input.held.value->sharded() && below(3) == 0) task.device = below(devices_);
    task.tenant = order.tenant;
    task.signals = order.signals;
    order.answer = &rig_.submit(task);
    orders_.push_back(std::move(order));
  }

  void read() {
    const Tensor& tensor = tensors_[below(tensors_.size())];
    const std::size_t offset = below(tensor.bytes.bytes.size() / kKiB) * kKiB;
    ++open_reads_;
    rig_.scheduler().read(
        tensor.tenant, tensor.held.value, {offset, kKiB},
        [this, offset, bytes = tensor.bytes](StatusOr<Scheduler::Chunk> chunk) {
          --open_reads_;
          if (tight_ && has_reason(chunk.status(), reason::kQuotaExceeded)) return;
          ASSERT_TRUE(chunk.ok());
          EXPECT_TRUE(std::ranges::equal((*chunk)->bytes(), bytes.bytes.subspan(offset, kKiB)));
        });
  }

  void step() {
    for (std::size_t steps = below(8); steps > 0; --steps) rig_.simulation().step();
    if (below(2) == 0) rig_.step_host();
    rig_.advance();
    if (tight_) {
      EXPECT_LE(rig_.status_of("a").memory_used_bytes, quota_bytes());
    }
  }

  void review() {
    drop_refused_uploads();
    const std::uint64_t spilled = rig_.status().spilled_bytes;
    EXPECT_LE(spilled, bound_kib_ * kKiB);
    spills += spilled > std::exchange(spilled_, spilled) ? 1 : 0;
    std::erase_if(orders_, [&](const Order& order) {
      if (!order.answer->outcome) return false;
      judge(order);
      rig_.forget(*order.answer);
      return true;
    });
  }

  void judge(const Order& order) {
    const Answer& answer = *order.answer;
    EXPECT_EQ(answer.times, 1);
    if (answer.reason() == reason::kCallCancelled.name) {
      EXPECT_FALSE(order.signals->stop.ok());
    } else if (answer.reason() != "OK") {
      EXPECT_FALSE(order.signals->running) << "it failed halfway";
      EXPECT_TRUE(answer.reason() == "OUT_OF_MEMORY" ||
                  (tight_ && answer.reason() == "QUOTA_EXCEEDED"))
          << answer.outcome->status();
      ++refusals;
    } else if (const auto* sum = std::get_if<std::int64_t>(&order.expected)) {
      ++successes;
      EXPECT_EQ(sum_in(answer), *sum);
    } else {
      ++successes;
      tensors_.push_back({order.tenant, answer.held(), std::get<InlineTensor>(order.expected)});
    }
  }

  void expect_all_free() {
    EXPECT_EQ(rig_.status().spilled_bytes, 0);
    EXPECT_EQ(rig_.simulation().allocated_bytes(), 0);
    EXPECT_EQ(rig_.total(&DeviceStatus::memory_used_bytes), 0);
    EXPECT_EQ(rig_.total(&DeviceStatus::pinned_used_bytes), 0);
    for (const char* tenant : {"a", "b", "c"})
      EXPECT_EQ(rig_.status_of(tenant).memory_used_bytes, 0);
    for (std::uint32_t device = 0; device < devices_; ++device)
      EXPECT_TRUE(rig_.scheduler().allocate("b", noise(kDeviceKib).type, {device}).ok());
  }

  std::mt19937_64 random_;
  std::size_t devices_;
  bool tight_;
  std::size_t bound_kib_;
  CheckedRig rig_;
  std::vector<Tensor> tensors_;
  std::deque<Tensor> unsent_;  ///< Their second halves.
  std::vector<Order> orders_;
  int open_reads_ = 0;
  std::uint64_t spilled_ = 0;
};

/// By the number of devices, and whether the limits are tight.
class RandomSpillTest : public ::testing::TestWithParam<std::tuple<std::size_t, bool>> {};

TEST_P(RandomSpillTest, EveryAnswerIsRightAndAllMemoryReturns) {
  const auto [devices, tight] = GetParam();
  int spills = 0;
  int successes = 0;
  int refusals = 0;
  constexpr int kSeeds = 25;
  for (std::uint64_t seed = first_seed(); seed < first_seed() + kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("TELEMAT_TEST_SEED=" + std::to_string(seed));
    Pressure pressure(seed, devices, tight);
    pressure.run();
    spills += pressure.spills;
    successes += pressure.successes;
    refusals += pressure.refusals;
  }
  EXPECT_GT(spills, 2 * kSeeds);
  EXPECT_GT(successes, 10 * kSeeds);
  // With room on the host, only unfinished uploads and their jobs can be in the way.
  EXPECT_TRUE(tight || refusals * 50 < successes) << refusals << " of " << successes;
}

INSTANTIATE_TEST_SUITE_P(Nodes, RandomSpillTest,
                         ::testing::Combine(::testing::Values(1, 4), ::testing::Bool()));

}  // namespace
}  // namespace telemat::testing
