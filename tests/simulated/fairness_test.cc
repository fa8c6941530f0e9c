// Who gets a device's time and memory, by a clock that the scheduler cannot see.
#include "tests/simulated/fixture.h"
#include "tests/simulated/timed_device.h"

namespace telemat::testing {
namespace {

/// The rows of products that take about 0.03 ms, 1 ms and 30 slices on a timed device.
constexpr std::int64_t kTinyJob = 4;
constexpr std::int64_t kMediumJob = 192;
constexpr std::int64_t kLongJob = 23040;
constexpr std::int64_t kJobColumns = 16;

/// Keeps `depth` jobs open until it has sent `left`.
struct Customer {
  Sender sender;
  std::int64_t size = kLongJob;
  int depth = 8;
  int priority = 0;
  int left = INT32_MAX;
  std::size_t products = 1;  ///< In a chain, in each job.
  int open = 0;
  std::vector<double> waits{};  ///< Of those that succeeded, from sending to the answer.
  std::vector<std::string> failures{};
  std::shared_ptr<JobSignals> signals{};
};

class Shop {
 public:
  explicit Shop(std::size_t capacity_bytes = std::size_t{1} << 30) {
    auto own = std::make_unique<TimedDevice>(capacity_bytes);
    device = own.get();
    devices_.push_back(std::move(own));
    scheduler = must(Scheduler::open(devices_, {.transfer_bytes = 1 << 14, .job_bytes = 1 << 28}));
  }

  Customer& add(Customer customer) { return customers_.emplace_back(std::move(customer)); }

  void run_for(double seconds, int launches_between_polls = 1) {
    for (const double end = device->clock_seconds + seconds; device->clock_seconds < end;) {
      advance();
      if (!device->step()) device->clock_seconds += 1e-3;
      for (int i = 1; i < launches_between_polls; ++i) device->step();
    }
  }

  void advance() {
    scheduler->advance(now());
    for (Customer& customer : customers_) {
      for (; customer.open < customer.depth && customer.left > 0; --customer.left) send(customer);
    }
    scheduler->advance(now());
  }

  double ratio(const Tenant& a, const Tenant& b) const {
    return device->used_seconds[a] / device->used_seconds[b];
  }

  TimedDevice* device;

 private:
  Time now() const {
    return Time{} + std::chrono::duration_cast<Duration>(
                        std::chrono::duration<double>(device->clock_seconds));
  }

  void send(Customer& customer) {
    const auto zeros = [](std::int64_t rows, std::int64_t columns) {
      return tensor_of(std::vector<float>(rows * columns), {rows, columns});
    };
    const InlineTensor tall = zeros(customer.size, kJobColumns);
    const InlineTensor square = zeros(kJobColumns, kJobColumns);
    Program program = one_node(MatMulOptions{}, {tall, square}, kKept);
    while (program.nodes.size() < customer.products) {
      program.nodes.push_back({MatMulOptions{}, {program.outputs[0].value++, 1}});
    }
    const auto types = must(infer(program, {{tall.type}, {square.type}}));
    ++customer.open;
    scheduler->submit(
        {.sender = customer.sender,
         .plan = [=](const PlanSetting& setting) { return make_plan(program, types, setting); },
         .inputs = {tall, square},
         .done =
             [this, &customer, sent = device->clock_seconds](const StatusOr<JobOutcome>& outcome) {
               --customer.open;
               if (!outcome.ok()) return customer.failures.push_back(reason_of(outcome.status()));
               customer.waits.push_back(device->clock_seconds - sent);
             },
         .priority = customer.priority,
         .signals = customer.signals});
  }

  Devices devices_;
  std::list<Customer> customers_;

 public:
  std::unique_ptr<Scheduler> scheduler;  ///< Last, so that it goes first.
};

/// Room for one long job at a time.
constexpr std::size_t kOneLongJobBytes = 5 * kLongJob * kJobColumns * sizeof(float) / 2;

TEST(Fairness, BusyTenantsGetTimeByWeightWhateverTheirJobs) {
  for (const std::int64_t heavy : {kTinyJob, kMediumJob, kLongJob}) {
    for (const std::int64_t light : {kTinyJob, kMediumJob, kLongJob}) {
      // Tiny jobs fill a device only in numbers.
      const auto depth = [](std::int64_t size) { return size == kTinyJob ? 160 : 8; };
      Shop shop;
      shop.scheduler->set_terms({{"heavy", {.weight = 3}}});
      shop.add({{"heavy"}, heavy, depth(heavy)});
      shop.add({{"light"}, light, depth(light)});
      shop.run_for(0.05);
      shop.device->used_seconds.clear();
      shop.run_for(heavy == light && heavy == kTinyJob ? 0.05 : 0.3);
      EXPECT_NEAR(shop.ratio("heavy", "light"), 3, 0.3) << heavy << " against " << light;
    }
  }
}

TEST(Fairness, ATenantIsChargedItsTrueTimeAndNotTheEstimate) {
  Shop shop;
  shop.device->slowness = {{"slow", 5}, {"quick", 0.5}};
  shop.add({{"slow"}});
  shop.add({{"quick"}});
  shop.run_for(5);
  EXPECT_NEAR(shop.ratio("slow", "quick"), 1, 0.05);
  std::map<Tenant, TenantStatus> tenants;
  shop.scheduler->report(tenants);
  for (const char* tenant : {"slow", "quick"}) {
    EXPECT_NEAR(tenants[tenant].device_seconds, shop.device->used_seconds[tenant], 0.1);
  }
}

TEST(Fairness, LaunchesThatEndBetweenTwoPollsAreAllCharged) {
  Shop shop;
  shop.scheduler->set_terms({{"heavy", {.weight = 3}}});
  shop.add({.sender = {"heavy"}, .size = kMediumJob / 4, .depth = 2, .products = 100});
  shop.add({.sender = {"light"}, .size = kMediumJob / 4, .depth = 32});
  shop.run_for(1, 4);
  EXPECT_NEAR(shop.ratio("heavy", "light"), 3, 0.3);
  std::map<Tenant, TenantStatus> tenants;
  shop.scheduler->report(tenants);
  for (const char* tenant : {"heavy", "light"}) {
    EXPECT_NEAR(tenants[tenant].device_seconds, shop.device->used_seconds[tenant], 0.02);
  }
}

TEST(Fairness, MoreJobsOrAHigherPriorityTakeNothingFromAnotherTenant) {
  Shop shop;
  shop.add({.sender = {"greedy"}, .depth = 100, .priority = kHighestPriority});
  shop.add({.sender = {"modest"}, .depth = 2});
  shop.run_for(2);
  EXPECT_NEAR(shop.ratio("greedy", "modest"), 1, 0.05);
}

TEST(Fairness, TimeThatATenantLeftUnusedIsNotOwedToIt) {
  Shop shop;
  shop.add({{"early"}});
  shop.run_for(2);
  EXPECT_GT(shop.device->used_seconds["early"], 1.99);
  shop.device->used_seconds.clear();
  shop.add({{"late"}});
  shop.run_for(0.5);
  EXPECT_NEAR(shop.ratio("late", "early"), 1, 0.15);
}

TEST(Fairness, WeightsHoldWhenOnlyOneJobFitsAtATime) {
  Shop shop(kOneLongJobBytes);
  shop.scheduler->set_terms({{"heavy", {.weight = 3}}});
  shop.add({.sender = {"light"}, .depth = 50});
  shop.add({{"heavy"}});
  shop.run_for(15);
  EXPECT_NEAR(shop.ratio("heavy", "light"), 3, 0.3);
}

TEST(Fairness, ASmallJobWaitsOnlyForTheSliceThatIsRunning) {
  Shop shop;
  shop.add({.sender = {"busy"}, .depth = 100});
  Customer& neighbour = shop.add({.sender = {"neighbour"}, .size = kTinyJob, .left = 0});
  for (int round = 0; round < 100; ++round) {
    neighbour.left = 1;
    shop.run_for(0.01);
  }
  ASSERT_EQ(neighbour.waits.size(), 100);
  EXPECT_LT(std::ranges::max(neighbour.waits), 0.006);
  EXPECT_GT(shop.device->used_seconds["busy"], 0.98 * shop.device->clock_seconds);
}

TEST(Fairness, ConnectionsOfOneTenantTakeTurns) {
  Shop shop;
  shop.add({.sender = {"a", "first"}, .depth = 100});
  const Customer& single = shop.add({.sender = {"a", "second"}, .depth = 1, .left = 1});
  shop.run_for(0.35);  // Alone, it would take 0.13 s.
  EXPECT_EQ(single.waits.size(), 1);
}

TEST(Fairness, AQueueOfLikeJobsEndsOneByOneAndNotAllAtLast) {
  for (const bool one_connection : {true, false}) {
    Shop shop;
    std::vector<const Customer*> customers;
    customers.reserve(60);
    for (int i = 0; i < 60; ++i) {
      // Three slices each on one connection, and many short launches each on their own.
      customers.push_back(&shop.add({.sender = {"a", one_connection ? "" : std::to_string(i)},
                                     .size = one_connection ? kLongJob / 10 : kMediumJob / 4,
                                     .left = 1,
                                     .products = one_connection ? 1U : 6U}));
    }
    shop.run_for(one_connection ? 0.36 : 0.045);  // Half of what they need.
    const auto ended = std::ranges::count(customers, 0, &Customer::open);
    EXPECT_GE(ended, 25) << (one_connection ? "on one connection" : "on many");
  }
}

TEST(Fairness, AJobDoesNotWaitForTheEndOfAVeryLongOneOfItsConnection) {
  Shop shop;
  shop.add({.sender = {"a"}, .left = 1, .products = 10});
  shop.run_for(0.02);
  const Customer& later = shop.add({.sender = {"a"}, .size = kLongJob / 10, .left = 1});
  shop.run_for(0.04);
  EXPECT_EQ(later.waits.size(), 1);
}

TEST(Fairness, AHigherPriorityGoesFirstWithinATenant) {
  for (const std::size_t capacity : {std::size_t{1} << 30, kOneLongJobBytes}) {
    Shop shop(capacity);
    const Customer& low = shop.add({.sender = {"a"}, .depth = 20});
    shop.run_for(0.01);
    const Customer& high = shop.add({.sender = {"a"}, .depth = 3, .priority = 1, .left = 3});
    shop.run_for(0.56);
    EXPECT_EQ(high.waits.size(), 3);
    EXPECT_LE(low.waits.size(), 1);
  }
}

TEST(Fairness, SmallJobsDoNotKeepALargeOneFromItsMemoryForEver) {
  for (const Sender& other : {Sender{"a"}, Sender{"b"}}) {
    Shop shop(kOneLongJobBytes);
    shop.scheduler->set_terms({{"b", {.weight = 10}}});
    shop.add({.sender = other, .size = kLongJob / 4, .depth = 20, .priority = 1});
    shop.run_for(0.1);
    const Customer& large = shop.add({.sender = {"a"}, .depth = 1, .left = 1});
    shop.run_for(10);
    EXPECT_EQ(large.waits.size(), 1) << "behind tenant " << other.tenant;
  }
}

TEST(Fairness, AJobThatIsStoppedEndsWithinTwoSlicesAndOneThatWaitsAtOnce) {
  Shop shop(kOneLongJobBytes);
  const auto add = [&]() -> Customer& {
    return shop.add({.sender = {"a"}, .left = 1, .signals = std::make_shared<JobSignals>()});
  };
  Customer& running = add();
  Customer& waiting = add();
  shop.run_for(0.02);
  EXPECT_TRUE(running.signals->running);
  EXPECT_FALSE(waiting.signals->running);
  waiting.signals->stop = error(reason::kOutOfTime, "late");
  running.signals->stop = error(reason::kCallCancelled, "unwanted");
  shop.advance();
  EXPECT_EQ(waiting.failures, std::vector<std::string>{"DEADLINE_EXCEEDED"});
  shop.run_for(0.1);
  EXPECT_EQ(running.failures, std::vector<std::string>{"CANCELLED"});
  EXPECT_LT(shop.device->used_seconds["a"], 0.02 + 3 * 0.005);
}

TEST(HangWatch, AStepThatNeverEndsLosesTheDevice) {
  Shop shop(kOneLongJobBytes);
  const Customer& customer = shop.add({.sender = {"a"}, .left = 2});
  for (; shop.scheduler->fault().ok(); shop.device->clock_seconds += 0.06) {
    ASSERT_LT(shop.device->clock_seconds, 32);
    shop.advance();
  }
  EXPECT_GT(shop.device->clock_seconds, 30);
  EXPECT_EQ(customer.failures, (std::vector<std::string>{"DEVICE_FAULT", "STOPPING"}));
}

TEST(HangWatch, NeitherALongJobNorASuspendedProcessIsAHang) {
  Shop shop;
  shop.device->slowness = {{"a", 1000}};
  const Customer& customer = shop.add({.sender = {"a"}, .left = 1});
  shop.advance();
  shop.device->clock_seconds += 3600;
  for (int round = 0; round < 100 && customer.open > 0; ++round) {
    for (int look = 0; look < 100; ++look, shop.device->clock_seconds += 0.06) shop.advance();
    shop.device->step();
  }
  EXPECT_EQ(customer.waits.size(), 1);
}

}  // namespace
}  // namespace telemat::testing
