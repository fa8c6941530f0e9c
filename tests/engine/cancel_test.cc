// A job is stopped at each stage of its life. A second answer to any would throw.
#include <filesystem>

#include "tests/engine/jobs_fixture.h"

namespace telemat::testing {
namespace {

class Cancel : public JobsFixture {
 protected:
  static Program ones(std::size_t bytes, Destination to) {
    const TensorType type{DType::kInt8, {static_cast<std::int64_t>(bytes)}};
    return one_node(Full{type}, {Scalar(true)}, std::move(to));
  }

  /// Freezes the device with two batches of small sums on it, so that later ones wait in line.
  void fill_the_device() {
    frozen_ = true;
    for (int i = 0; i < 2; ++i) send(sum_of(pair_of(0), pair_of(0)));
  }

  /// Jobs of one kind that wait for the gate are let go together, and so run as one.
  void open_gate_and_freeze() {
    must(send({{pair_of(10)}, {}, {{0, id(1)}}}).get());
    frozen_ = true;
    must(send({{TensorRef{id(1)}}, {}, {{0, id(0)}}}).get());
  }

  /// Job i gives 10 + i.
  std::vector<SentJob> start_batch(int count) {
    std::vector<SentJob> batch(count);
    for (int i = 0; i < count; ++i) batch[i] = send(sum_of(TensorRef{id(0), kPair}, pair_of(i)));
    open_gate_and_freeze();
    return batch;
  }

  bool all_are_running() {
    const std::vector<JobInfo> all = listed();
    return std::ranges::all_of(all,
                               [](const auto& job) { return job.state == JobState::kRunning; });
  }

  void expect_nothing_is_left() {
    frozen_ = false;
    engine_->tensors().close_lease(kTenant, lease_).IgnoreError();
    EXPECT_TRUE(eventually([&] {
      const ServerStatus status = engine_->status();
      const DeviceStatus& device = status.devices[0];
      return status.jobs + device.memory_used_bytes + device.pinned_used_bytes +
                 device.running_jobs + device.queued_jobs ==
             0;
    }));
    EXPECT_EQ(names(), 0);
  }
};

TEST_F(Cancel, WhileItWaitsForAnIdItLetsGoOfItsOperandsAtOnce) {
  must(send(ones(1 << 20, id(5))).get());
  Program program = gated(id(1));
  program.inputs.emplace_back(TensorRef{id(5)});
  program.outputs = {{3, id(1)}, {2, kKept}};
  const std::weak_ptr<const void> operand = std::get<InlineTensor>(program.inputs[1]).owner;
  const SentJob job = send(std::move(program));
  const SentJob reader = send(sum_of(TensorRef{id(1), kPair}, pair_of(1)));
  jobs().release(kTenant, std::array{id(5)});
  EXPECT_GT(memory_used_bytes(), 0);
  EXPECT_FALSE(operand.expired());

  drop(job);
  EXPECT_EQ(job.reason_now(), "CANCELLED");
  EXPECT_EQ(reason_in(reader.get()), "CANCELLED");
  EXPECT_EQ(memory_used_bytes(), 0);
  EXPECT_TRUE(operand.expired());
  open_gate();
  drop(job);
  expect_nothing_is_left();
}

TEST_F(Cancel, WhileItWaitsForAnUploadWithOrWithoutAnEarlyStart) {
  const Upload upload = must(engine_->uploads().open(kTenant, id(0), kPair));
  const std::size_t before = memory_used_bytes();
  std::vector<SentJob> sent(40);
  for (SentJob& job : sent) job = send(gated(kKept));
  EXPECT_EQ(engine_->status().devices[0].running_jobs, 32);
  for (const SentJob& job : sent) drop(job);
  for (const SentJob& job : sent) EXPECT_EQ(reason_in(job.get()), "CANCELLED");
  EXPECT_EQ(memory_used_bytes(), before);

  const SentJob later = send(gated());
  EXPECT_EQ(engine_->status().devices[0].running_jobs, 1) << "the early places were not returned";
  engine_->uploads().discard(upload, error(reason::kUploadStalled, "stalled"));
  EXPECT_EQ(reason_in(later.get()), "UPLOAD_STALLED");
  expect_nothing_is_left();
}

TEST_F(Cancel, InTheMergersLine) {
  fill_the_device();
  const SentJob only = send(sum_of(pair_of(1), pair_of(1)));
  drop(only);
  EXPECT_EQ(only.reason_now(), "CANCELLED");
  std::vector<SentJob> line(3);
  for (int i = 0; i < 3; ++i) line[i] = send(sum_of(pair_of(i), pair_of(100)));
  drop(line[1]);
  EXPECT_EQ(line[1].reason_now(), "CANCELLED");
  frozen_ = false;
  EXPECT_EQ(first_of(line[0]), 100);
  EXPECT_EQ(first_of(line[2]), 102);
  EXPECT_EQ(must(line[2].get()).report.merged_jobs, 2);
  expect_nothing_is_left();
}

TEST_F(Cancel, InABatchItHarmsNoOther) {
  const std::vector<SentJob> batch = start_batch(20);
  ASSERT_TRUE(eventually([&] { return all_are_running(); }));
  const Awaited<JobView> watcher = wait(listed().at(1).id);
  for (int i = 0; i < 20; i += 3) {
    drop(batch[i]);
    EXPECT_EQ(batch[i].reason_now(), "CANCELLED");
  }
  frozen_ = false;
  for (int i = 0; i < 20; ++i) {
    if (i % 3 == 0) continue;
    EXPECT_EQ(first_of(batch[i]), 10 + i);
    EXPECT_EQ(must(batch[i].get()).report.merged_jobs, 20);
  }
  EXPECT_EQ(must(watcher.get()).result->items.at(0).tensor.type, kPair);
  expect_nothing_is_left();
}

TEST_F(Cancel, OfAWholeBatch) {
  const std::vector<SentJob> batch = start_batch(5);
  for (const SentJob& job : batch) drop(job);
  for (const SentJob& job : batch) EXPECT_EQ(job.reason_now(), "CANCELLED");
  expect_nothing_is_left();
}

TEST_F(Cancel, InABatchThatThenFailsAndIsSplit) {
  const auto lookup = [&](std::int32_t index) {
    return send(one_node(Take{}, {TensorRef{id(0), kPair}, pair_of(index)}));
  };
  const std::array batch{lookup(1), lookup(5), lookup(0), lookup(1)};
  open_gate_and_freeze();
  drop(batch[0]);
  EXPECT_EQ(batch[0].reason_now(), "CANCELLED");
  frozen_ = false;
  EXPECT_EQ(reason_in(batch[1].get()), "INDEX_OUT_OF_RANGE");
  EXPECT_EQ(first_of(batch[2]), 10);
  EXPECT_EQ(first_of(batch[3]), 10);
  expect_nothing_is_left();
}

TEST_F(Cancel, WhileALongProgramIsPlanned) {
  Program program = one_node(Eye{{DType::kFloat32, {8, 8}}}, {});
  for (std::size_t i = 0; i < 2000; ++i) program.nodes.push_back({MatMulOptions{}, {i, 0}});
  program.outputs = {{2000, kKept}};
  frozen_ = true;
  const SentJob job = send(std::move(program));
  drop(job);
  frozen_ = false;
  EXPECT_EQ(reason_in(job.get()), "CANCELLED");
  expect_nothing_is_left();
}

TEST_F(Cancel, WhileItWaitsForMemoryAndWhileItRuns) {
  frozen_ = true;
  const auto large = [&](const char* name) {
    Program program = ones(kMemoryBytes / 4 * 3, NameWrite{name});
    return must(jobs().submit({kTenant}, {.program = std::move(program)})).id;
  };
  const std::string running = large("first");
  ASSERT_TRUE(eventually([&] { return all_are_running(); }));
  const std::string queued = large("second");
  EXPECT_EQ(listed().at(1).state, JobState::kQueued);
  EXPECT_EQ(must(cancel(queued).get()).info.state, JobState::kCancelled);

  const Awaited<JobView> stopping = cancel(running);
  EXPECT_FALSE(stopping.ready()) << "its launch is still on the device";
  frozen_ = false;
  EXPECT_EQ(must(stopping.get()).info.state, JobState::kCancelled);
  EXPECT_EQ(memory_used_bytes(), 0);
  expect_nothing_is_left();
}

TEST_F(Cancel, IsTooLateOnceItCommits) {
  const std::filesystem::path folder = ::testing::TempDir() + "telemat-cancel-" + random_id();
  open({.data_dir = folder});
  open_gate();
  frozen_ = true;  // Saving the tensor takes a copy from the device.
  const Program save{{TensorRef{id(0)}}, {}, {{0, NameWrite{.name = "w", .durable = true}}}};
  const std::string job = must(jobs().submit({kTenant}, {.program = save})).id;
  ASSERT_TRUE(eventually([&] { return all_are_running(); }));
  const Awaited<JobView> outcome = cancel(job);
  EXPECT_FALSE(outcome.ready());
  frozen_ = false;
  EXPECT_EQ(must(outcome.get()).info.state, JobState::kSucceeded);
  EXPECT_TRUE(must(outcome.get()).result->items.at(0).durable);
  EXPECT_EQ(names(), 1);
  engine_.reset();
  std::filesystem::remove_all(folder);
}

TEST_F(Cancel, ThatRacesWithCompletionGivesOneTrueOutcome) {
  std::size_t written = 0;
  for (int i = 0; i < 400; ++i) {
    const std::string name = absl::StrCat("n", i, ".");
    const SentJob job = send(sum_of(pair_of(i), pair_of(1), NameWrite{name}));
    const SentJob small = send(sum_of(pair_of(i), pair_of(2)));
    for (int pause = 0; pause < i % 8; ++pause) std::this_thread::yield();
    drop(job);
    drop(small);
    const bool succeeded = job.get().ok();
    ASSERT_EQ(job.reason_now(), succeeded ? "OK" : "CANCELLED");
    ASSERT_EQ(engine_->tensors().list(kTenant, name, "", 1).size(), succeeded ? 1 : 0);
    ASSERT_TRUE(small.get().ok() ? first_of(small) == i + 2 : small.reason_now() == "CANCELLED");
    written += succeeded ? 1 : 0;
  }
  EXPECT_EQ(names(), written);
  EXPECT_EQ(engine_->status().jobs, 0);
}

TEST_F(Cancel, ByADeadline) {
  const SentJob late = send(sum_of(pair_of(1), pair_of(1), id(1)), Clock::now());
  EXPECT_EQ(late.reason_now(), "DEADLINE_EXCEEDED");
  EXPECT_EQ(engine_->status().devices[0].finished_jobs, 0);
  EXPECT_EQ(reason_in(send(sum_of(TensorRef{id(1)}, pair_of(1))).get()), "DEADLINE_EXCEEDED");

  const SentJob patient = send(gated(), Clock::now() + std::chrono::hours{1});
  const SentJob hasty = send(gated(kKept), Clock::now() + std::chrono::milliseconds{5});
  EXPECT_EQ(reason_in(hasty.get()), "DEADLINE_EXCEEDED");
  open_gate();
  EXPECT_EQ(first_of(patient), 11);
  expect_nothing_is_left();
}

TEST_F(Cancel, ByTagTouchesOnlyItsOwnStream) {
  const auto flow = std::make_shared<JobFlow>();
  const std::vector<SentJob> own = feed(flow, {gated(), gated(), gated()});
  const std::vector<SentJob> others = feed(std::make_shared<JobFlow>(), {gated()});
  jobs().cancel_tags(flow, {3, 99, 1});
  open_gate();
  EXPECT_EQ(own[0].reason_now(), "CANCELLED");
  EXPECT_EQ(first_of(own[1]), 11);
  EXPECT_EQ(own[2].reason_now(), "CANCELLED");
  EXPECT_EQ(first_of(others[0]), 11);
}

TEST_F(Cancel, AnEndedStreamKeepsOnlyTheJobsWhoseLeasesLast) {
  const std::string brief = open_lease(kTenant);
  Program both = gated(LeasedId{brief, 2});
  both.outputs.push_back({2, id(2)});
  const auto flow = std::make_shared<JobFlow>();
  const std::vector<SentJob> sent =
      feed(flow, {gated(), gated(kKept), gated(LeasedId{brief, 1}), gated(id(1)), both});
  jobs().end_flow(flow);
  EXPECT_TRUE(feed(flow, {gated()}).empty());
  EXPECT_EQ(sent[0].reason_now(), "CANCELLED");
  EXPECT_EQ(sent[1].reason_now(), "CANCELLED");
  EXPECT_EQ(sent[2].reason_now(), "unanswered");
  must(engine_->tensors().close_lease(kTenant, brief));
  EXPECT_EQ(sent[2].reason_now(), "LEASE_GONE");
  open_gate();
  EXPECT_EQ(reason_in(sent[3].get()), "OK");
  EXPECT_EQ(reason_in(sent[4].get()), "OK");
  expect_nothing_is_left();
}

}  // namespace
}  // namespace telemat::testing
