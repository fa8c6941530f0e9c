// Long plans are made apart from the scheduler's turns. Here the test is the other thread.
#include <deque>

#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

constexpr Rates kManySteps{.launch_seconds = 1e-8, .slice_seconds = 2e-8};

class LongPlans : public ::testing::Test {
 protected:
  struct Sent {
    Answer answer;
    std::shared_ptr<JobSignals> signals = std::make_shared<JobSignals>();
  };

  void open(std::size_t devices, std::size_t capacity_bytes = 1 << 20) {
    rig_.emplace(Simulation::Options{
        .devices = devices, .capacity_bytes = capacity_bytes, .rates = kManySteps});
  }

  /// The sum of `length` copies of a tensor's one element.
  Sent& submit(const Held& x, std::int64_t length,
               const std::function<void(JobRequest&)>& adjust = {}) {
    const Program program{{TensorRef{}}, {{Broadcast{{length}}, {0}}, {Reduction{}, {1}}}, {{2}}};
    return submit(program, x, length, adjust);
  }

  Sent& submit(const Program& program, const Held& x, std::uint64_t recipe,
               const std::function<void(JobRequest&)>& adjust = {}) {
    Sent& sent = sent_.emplace_back();
    JobRequest request{
        .sender = {"a"}, .inputs = {x.value}, .recipe = recipe, .signals = sent.signals};
    request.plan = [this, program, types = must(infer(program, {{x.type}}))](PlanSetting setting) {
      setting.max_seconds = max_seconds_;
      return make_plan(program, types, setting);
    };
    request.plan_apart = [this](const Sender&, std::function<void()> work) {
      ++posted_;
      posts_.push_back(std::move(work));
    };
    request.done = [&answer = sent.answer](StatusOr<JobOutcome> outcome) {
      ++answer.times;
      answer.outcome = std::move(outcome);
    };
    if (adjust) adjust(request);
    rig_->scheduler().submit(std::move(request));
    rig_->advance();
    return sent;
  }

  void work_once() {
    const std::function<void()> work = std::move(posts_.at(0));
    posts_.pop_front();
    work();
  }

  void finish() {
    while (rig_->advance() != Pace::kIdle) {
      while (!posts_.empty()) work_once();
      rig_->simulation().run_all();
    }
  }

  /// It does not settle, which a job that awaits its plan would prevent.
  Held three() {
    const InlineTensor tensor = tensor_of<float>({3}, {1});
    Held held{tensor.type, must(rig_->scheduler().allocate("a", tensor.type))};
    rig_->send(held.value, tensor, {0, sizeof(float)});
    while (!held.value->whole()) {
      rig_->advance();
      rig_->simulation().run_all();
    }
    return held;
  }
  static float sum_in(const Sent& sent) { return values_of<float>(sent.answer.bytes()).at(0); }

  void TearDown() override {
    for (const Sent& sent : sent_) EXPECT_EQ(sent.answer.times, 1);
  }

  static constexpr std::int64_t kLong = 200'000;
  std::optional<CheckedRig> rig_;
  std::list<Sent> sent_;
  std::deque<std::function<void()>> posts_;
  std::size_t posted_ = 0;
  double max_seconds_ = 1;
};

TEST_F(LongPlans, ShortOnesAreMadeAtOnceAndDoNotWaitForLongOnes) {
  open(1);
  const Held x = three();
  const Sent& slow = submit(x, kLong);
  const Sent& quick = submit(x, 100);
  rig_->simulation().run_all();
  EXPECT_EQ(rig_->advance(), Pace::kWorking);
  EXPECT_EQ(sum_in(quick), 300);
  EXPECT_EQ(slow.answer.reason(), "unanswered");
  EXPECT_EQ(rig_->status().devices[0].queued_jobs, 1);
  finish();
  EXPECT_EQ(sum_in(slow), 3 * kLong);
  EXPECT_EQ(posted_, 1);
}

TEST_F(LongPlans, OneServesTheJobsThatAwaitItAndLaterOnes) {
  open(1);
  const Held x = three();
  for (int i = 0; i < 10; ++i) submit(x, kLong);
  finish();
  EXPECT_TRUE(submit(x, kLong).answer.times == 0 && posts_.empty());
  finish();
  EXPECT_TRUE(sent_.back().answer.report().plan_reused);
  for (const Sent& sent : sent_) EXPECT_EQ(sum_in(sent), 3 * kLong);
  EXPECT_EQ(posted_, 1);
}

TEST_F(LongPlans, ProgramsWithNoRecipeShareNone) {
  open(1);
  const Held x = three();
  const auto unknown = [](JobRequest& request) { request.recipe = 0; };
  const Sent& first = submit(x, kLong, unknown);
  const Sent& second = submit(x, kLong + 1, unknown);
  finish();
  EXPECT_EQ(sum_in(first), 3 * kLong);
  EXPECT_EQ(sum_in(second), 3 * kLong + 3);
}

TEST_F(LongPlans, AJobThatIsStoppedEndsAtOnceAndLeavesThePlanToOthers) {
  open(1);
  const Held x = three();
  const Sent& stopped = submit(x, kLong);
  const Sent& other = submit(x, kLong);
  stopped.signals->stop = error(reason::kCallCancelled, "cancelled");
  rig_->advance();
  EXPECT_EQ(stopped.answer.reason(), "CANCELLED");
  finish();
  EXPECT_EQ(sum_in(other), 3 * kLong);
}

TEST_F(LongPlans, ThePlannerStopsOnceNoJobWantsItsWork) {
  open(1);
  Status planned;
  const Sent& sent = submit(three(), kLong, [&](JobRequest& request) {
    request.plan = [&, plan = request.plan, signals = request.signals](const PlanSetting& setting) {
      if (setting.abandoned != nullptr) {
        signals->stop = error(reason::kOutOfTime, "too late");
        rig_->advance();
      }
      StatusOr<Plan> result = plan(setting);
      planned = result.status();
      return result;
    };
  });
  planned = OkStatus();
  work_once();
  EXPECT_TRUE(is_unfinished(planned));
  EXPECT_EQ(sent.answer.reason(), "DEADLINE_EXCEEDED");
  EXPECT_EQ(rig_->advance(), Pace::kIdle);
}

TEST_F(LongPlans, ClosingAnswersAJobThatAwaitsOne) {
  open(1);
  const Sent& sent = submit(three(), kLong);
  rig_->scheduler().close(error(reason::kStopping, "stopping"));
  rig_->advance();
  EXPECT_EQ(sent.answer.reason(), "STOPPING");
  rig_.reset();
  work_once();
}

TEST_F(LongPlans, ARefusalComesFromTheWholePlan) {
  open(2);
  max_seconds_ = 2e-5;
  const Sent& sent = submit(three(), kLong);
  EXPECT_EQ(sent.answer.reason(), "unanswered");
  finish();
  EXPECT_EQ(sent.answer.reason(), "LIMIT_EXCEEDED");
}

TEST_F(LongPlans, ATenantsQueuedPlansAreBoundedAndAnothersAreNotRefusedForThem) {
  open(1);
  const Held x = three();
  rig_->simulation().compiled = false;
  const auto send_as = [&](const Tenant& tenant) -> const Sent& {
    return submit(x, 20 * kLong, [&](JobRequest& request) { request.sender = {tenant}; });
  };
  send_as("a");
  work_once();
  while (send_as("a").answer.times == 0) ASSERT_LT(sent_.size(), 2000);
  EXPECT_GT(sent_.size(), 100);
  EXPECT_EQ(sent_.back().answer.reason(), "BUSY");
  EXPECT_EQ(send_as("b").answer.reason(), "unanswered");
  sent_.front().signals->stop = error(reason::kCallCancelled, "cancelled");
  rig_->advance();
  EXPECT_EQ(send_as("a").answer.reason(), "unanswered");
  rig_->scheduler().close(error(reason::kStopping, "stopping"));
  rig_->advance();
}

TEST_F(LongPlans, AnExplanationCountsEveryLaunch) {
  open(1);
  const Held x = three();
  const Sent& told = submit(x, kLong, [](JobRequest& request) { request.explain = true; });
  submit(x, kLong);
  finish();
  std::size_t launches = 0;
  for (const PlannedKernel& kernel : told.answer.outcome.value()->explanation.value().kernels) {
    launches += kernel.launches;
  }
  EXPECT_GT(launches, 512);
  EXPECT_EQ(launches, rig_->simulation().launches().size());
}

TEST_F(LongPlans, APlacementEndsThoughTheBestDeviceKeepsChanging) {
  open(4);
  const Held x = rig_->upload(kib(300), kSharded);
  const Program program{{TensorRef{}}, {{kAdd, {0, 0}}, {Reduction{}, {1}}}, {{1, kKept}, {2}}};
  const Sent& sent = submit(program, x, 1);
  std::vector<ValueRef> fillers;
  for (std::uint32_t turn = 0; !posts_.empty(); ++turn) {
    ASSERT_LT(turn, 2) << "a plan for the home, and one for an empty node";
    fillers.push_back(must(rig_->scheduler().allocate("a", {DType::kUInt8, {4096}}, {turn})));
    work_once();
    rig_->advance();
  }
  finish();
  const Plain twice = expected_of(kAdd, {pattern({300, 256}), pattern({300, 256})});
  EXPECT_EQ(expected_of(Reduction{}, {twice}).compare(sent.answer.bytes(1)), "");
}

/// A plan that is not there yet must not be taken for one that does not fit, or for none.
TEST_F(LongPlans, TheyPlaceAndSpreadAJobAsShortOnesDo) {
  for (const std::int64_t rows : {200, 300, 600}) {
    std::vector<std::vector<Extent>> results;
    for (const bool apart : {false, true}) {
      open(3);
      {
        const Held x = rig_->upload(kib(rows), {1});
        const Held filler = rig_->upload(kib(900 - rows), {1});
        const Sent& sent =
            submit({{TensorRef{}}, {{kAdd, {0, 0}}}, {{1, kKept}}}, x, 1, [&](JobRequest& request) {
              if (!apart) request.plan_apart = nullptr;
            });
        finish();
        ASSERT_EQ(sent.answer.reason(), "OK");
        results.push_back(sent.answer.outcome.value()->outputs[0].value->extents());
      }
      sent_.clear();
    }
    EXPECT_EQ(results[0], results[1]) << rows;
    EXPECT_NE(results[0][0].device, 1);
    EXPECT_GT(std::exchange(posted_, 0), 1);
  }
}

TEST_F(LongPlans, ALaterJobWaitsForTheRoomOfAnOperandThatOnlyItHolds) {
  open(1);
  const Sent& first =
      submit({{TensorRef{}}, {{Reduction{}, {0}}}, {{1}}}, rig_->upload(kib(700)), 1);
  ASSERT_EQ(posts_.size(), 1);
  const Sent& second = submit({{TensorRef{}}, {{Broadcast{{150'000}}, {0}}}, {{1, kKept}}}, three(),
                              2, [](JobRequest& request) { request.plan_apart = nullptr; });
  finish();
  EXPECT_EQ(first.answer.reason(), "OK");
  EXPECT_EQ(second.answer.reason(), "OK");
}

}  // namespace
}  // namespace telemat::testing
