// Records of submitted jobs, the calls that wait for them, priorities, and tenants' shares.
#include "server/rpc/windows.h"
#include "tests/engine/jobs_fixture.h"

namespace telemat::testing {
namespace {

using JobRecords = JobsFixture;
using JobShares = JobsFixture;

/// A table whose clock the test turns.
class JobTableTest : public ::testing::Test {
 protected:
  StatusOr<RecordRef> submit(const std::string& id, std::size_t outputs = 1) {
    Program program{{tensor_of<float>({1}, {1})}, {}, {}};
    program.outputs.assign(outputs, {0, kKept});
    RETURN_IF_ERROR(table_.check_receipt(kTenant, id, program, now_));
    auto job = std::make_shared<JobRecord>(JobRecord{{kTenant}, program, nullptr, now_});
    job->recipe = std::make_shared<Recipe>(Recipe{0, {}, {{{DType::kFloat32, {1}}}}});
    table_.add(job);
    table_.keep_receipt(*job, id, "digest");
    return job;
  }

  void pass(Duration time) { table_.expire(now_ += time); }

  JobTable table_{{.max_job_records = 64}, 1};
  Time now_ = Clock::now();
};

TEST_F(JobTableTest, ARecordLastsTenMinutesFromItsJobsEnd) {
  const RecordRef job = must(submit("a"));
  pass(std::chrono::hours{1});
  table_.end(*job, JobResult{}, now_);
  EXPECT_EQ(job.use_count(), 1);
  pass(std::chrono::seconds{599});
  EXPECT_EQ(table_.view(kTenant, must(table_.find(kTenant, "a")), now_).info.elapsed_seconds, 3600);
  EXPECT_EQ(reason_in(table_.find_repeat(kTenant, "a", "another")), "JOB_ID_IN_USE");
  pass(std::chrono::seconds{1});
  EXPECT_EQ(reason_in(table_.find(kTenant, "a")), "JOB_NOT_FOUND");
  EXPECT_EQ(must(table_.find_repeat(kTenant, "a", "another")), 0);
  EXPECT_FALSE(table_.has_timers());
}

TEST_F(JobTableTest, RecordsAreBoundedInCountAndBytesAndTheRefusalSaysWhenOneGoes) {
  for (const std::size_t outputs : {1, 4096}) {
    std::size_t kept = 0;
    for (auto job = submit("", outputs); job.ok(); job = submit("", outputs), ++kept) {
      table_.end(**job, JobResult{}, now_);
    }
    EXPECT_EQ(kept == 64, outputs == 1) << kept;
    EXPECT_GT(kept, 0);
    pass(std::chrono::minutes{4});
    const Status refusal = submit("", outputs).status();
    EXPECT_EQ(reason_of(refusal), "BUSY");
    EXPECT_EQ(retry_delay_of(refusal), std::chrono::minutes{6});
    pass(std::chrono::minutes{6});
  }
}

TEST_F(JobRecords, ARecordHoldsNeitherOperandsNorResults) {
  Program program = sum_of(pair_of(1), pair_of(2), id(1));
  const std::weak_ptr<const void> operand = std::get<InlineTensor>(program.inputs[0]).owner;
  const std::string job = must(jobs().submit({kTenant}, {.program = std::move(program)})).id;
  EXPECT_EQ(must(wait(job).get()).info.state, JobState::kSucceeded);
  must(engine_->tensors().close_lease(kTenant, lease_));
  EXPECT_EQ(memory_used_bytes(), 0);
  EXPECT_TRUE(eventually([&] { return operand.expired(); }));
  EXPECT_EQ(listed().at(0).id, job);
}

TEST_F(JobRecords, WaitsAreBoundedAndGiveTheirPlacesBack) {
  const std::string job = must(jobs().submit({kTenant}, {.program = gated(kKept)})).id;
  const Awaited<JobView> first;
  const WaitId place = jobs().wait(kTenant, job, Time::max(), first.completion());
  std::vector<Awaited<JobView>> others(kMostJobWaits - 1);
  for (Awaited<JobView>& other : others) other = wait(job);
  EXPECT_EQ(wait(job).reason_now(), "BUSY");
  EXPECT_EQ(must(wait(job, Clock::now()).get()).info.state, JobState::kQueued);
  jobs().stop_waiting(place);
  jobs().stop_waiting(place);
  EXPECT_EQ(first.reason_now(), "CANCELLED");
  others.push_back(wait(job));
  open_gate();
  for (const auto& other : others) ASSERT_EQ(must(other.get()).info.state, JobState::kSucceeded);
}

TEST_F(JobRecords, ADrainWaitsForASubmittedJob) {
  frozen_ = true;
  must(jobs().submit({kTenant}, {.program = sum_of(pair_of(1), pair_of(2), kKept)}));
  engine_->stop_accepting();
  EXPECT_FALSE(jobs().drain(Clock::now()));
  frozen_ = false;
  EXPECT_TRUE(jobs().drain(Clock::now() + std::chrono::seconds{25}));
  EXPECT_EQ(names(), 1);
}

TEST_F(JobShares, JobsMergeOnlyAtOnePriorityButSharePlans) {
  const auto at = [&](int priority) {
    Program program = gated();
    program.priority = priority;
    return send(std::move(program));
  };
  const std::array waiting{at(0), at(7), at(0), at(7), at(7)};
  open_gate();
  EXPECT_EQ(must(waiting[0].get()).report.merged_jobs, 2);
  EXPECT_EQ(must(waiting[1].get()).report.merged_jobs, 3);
  must(at(kHighestPriority).get());
  EXPECT_TRUE(must(at(-kHighestPriority).get()).report.plan_reused);
  EXPECT_EQ(at(kHighestPriority + 1).reason_now(), "BAD_REQUEST");
  EXPECT_EQ(at(-kHighestPriority - 1).reason_now(), "BAD_REQUEST");
}

TEST_F(JobShares, AStreamLeavesRoomForItsTenantAndATenantForOthers) {
  open({.limits = {.max_queued_jobs = 128, .several_tenants = true}});
  const auto flow = std::make_shared<JobFlow>();
  const std::vector<SentJob> streamed = feed(flow, std::vector(128, gated()));
  EXPECT_EQ(streamed.size(), 48);
  JobOrder next{.program = gated()};
  const Awaited<bool> room;
  jobs().await_room(kTenant, flow, std::array{&next}, room.completion());
  std::vector<SentJob> single(16);
  for (SentJob& job : single) job = send(gated());
  EXPECT_EQ(engine_->status().jobs, 64);
  EXPECT_EQ(send(gated()).reason_now(), "BUSY");
  EXPECT_EQ(first_of(send(sum_of(pair_of(1), pair_of(2)), Time::max(), "other")), 3);

  for (const SentJob& job : single) drop(job);
  EXPECT_FALSE(room.ready());
  jobs().cancel_tags(flow, {1});
  EXPECT_EQ(reason_in(room.get()), "OK");
}

TEST_F(JobShares, OneTenantTakesHalfOfTheEarlyPlaces) {
  open({.limits = {.several_tenants = true}});
  const auto start_early = [&](const Tenant& tenant, int count) {
    const LeasedId source{open_lease(tenant), 1};
    must(engine_->uploads().open(tenant, source, kPair));
    for (int i = 0; i < count; ++i)
      send(sum_of(TensorRef{source}, pair_of(1)), Time::max(), tenant);
    return engine_->status().devices[0].running_jobs;
  };
  EXPECT_EQ(start_early("a", 40), 16);
  EXPECT_EQ(start_early("b", 1), 17);
}

TEST(PipelineWindows, ATenantsUnreadRepliesLeaveRoomForAnother) {
  rpc::Windows windows({.max_queued_bytes = 6400, .several_tenants = true});
  rpc::Windows::Share flood = windows.share_of("a");
  const rpc::Windows::Share other = windows.share_of("b");
  EXPECT_EQ(flood.room_bytes(), 3200);
  flood.add(3200);
  EXPECT_EQ(windows.share_of("a").room_bytes(), 0);
  EXPECT_EQ(other.room_bytes(), 1600);
  flood.add(10000);
  EXPECT_EQ(other.room_bytes(), 100);
  flood.add(-13200);
  EXPECT_EQ(other.room_bytes(), 3200);
  EXPECT_EQ(rpc::Windows({.max_queued_bytes = 6400}).share_of("a").room_bytes(), 6400);
}

}  // namespace
}  // namespace telemat::testing
