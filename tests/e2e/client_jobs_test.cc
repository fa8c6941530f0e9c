// Cancels, deadlines, priorities and submitted jobs of the C++ client.
#include <future>

#include "tests/e2e/client_fixture.h"
#include "tests/e2e/client_proxy.h"

namespace telemat::testing {
namespace {

using namespace std::chrono_literals;

class ClientJobs : public ClientFixture {
 protected:
  std::size_t memory_bytes() const override { return std::size_t{64} << 20; }

  /// Starts a job that takes most of the memory, and waits for an upload that never comes.
  void start(Devices devices) override {
    ClientFixture::start(std::move(devices));
    const LeasedId id{must(engine_->tensors().open_lease("default", 10min)), 1};
    const TensorType type{DType::kInt8, {25 << 20}};
    must(engine_->uploads().open("default", id, type, {}));
    const Program stuck{
        {TensorRef{id, type}}, {{ElementwiseOp::kAdd, {0, 0}}}, {{1, NameWrite{"y"}}}};
    blocker_ = engine_->jobs().execute({"default"}, {.program = stuck, .done = [](const auto&) {}});
    ASSERT_TRUE(eventually([&] { return engine_->status().devices[0].running_jobs == 1; }));
    gpu().wait(gpu().ones({1}));  // With a lease, a future needs no thread.
  }

  void unblock() { engine_->jobs().drop("default", blocker_); }
  /// A job that keeps it must wait for `unblock`.
  static Tensor bulky(const Client& client) {
    return client.uniform({4 << 20}, 1, DType::kFloat32);
  }
  /// Besides the blocking job.
  bool comes_to_hold(std::uint64_t jobs) {
    return eventually([&] { return engine_->status().jobs == jobs + 1; });
  }

  JobNumber blocker_ = 0;
};

TEST_P(ClientJobs, ACancelledOrDroppedFutureEndsItsJobAndSpoilsNothing) {
  const Tensor x = bulky(gpu());
  for (const bool drops : {false, true}) {
    std::optional future = max(x).get_async<float>();
    ASSERT_TRUE(comes_to_hold(1));
    if (drops) {
      future.reset();
    } else {
      future->cancel();
      EXPECT_EQ(reason_from([&] { future->get(); }), "CANCELLED");
    }
    EXPECT_TRUE(comes_to_hold(0));
  }
  auto keeper = max(x).get_async<float>();
  auto follower = max(x * 2).get_async<float>();
  keeper.cancel();
  unblock();
  const float doubled = follower.get()[0];
  EXPECT_GT(doubled, 1.9);
  EXPECT_EQ(doubled, 2 * std::ranges::max(x.get<float>()));
}

TEST_P(ClientJobs, ACancelledDownloadEndsItsJob) {
  auto future = bulky(gpu()).get_async<float>();
  ASSERT_TRUE(comes_to_hold(1));
  future.cancel();
  EXPECT_TRUE(comes_to_hold(0));
  EXPECT_TRUE(eventually([&] { return engine_->status().leased_tensors == 1; }));
}

TEST_P(ClientJobs, ADeadlineEndsAJobThatNobodyWaitsFor) {
  const Client hasty(address_, {.deadline = 2s});
  const Tensor x = bulky(hasty);
  hasty.eval(x);
  EXPECT_EQ(hasty.ones({1}).item<double>(), 1);  // The server has read the job before this one.
  EXPECT_TRUE(comes_to_hold(0));
  EXPECT_EQ(reason_from([&] { max(x).item<float>(); }), "DEADLINE_EXCEEDED");

  const Error error = error_from([&] { hasty.put("late", bulky(hasty)); });
  EXPECT_EQ(error.code(), ErrorCode::kDeadlineExceeded);
  EXPECT_TRUE(comes_to_hold(0));
  EXPECT_TRUE(gpu().list().empty());
}

TEST_P(ClientJobs, ClosingEndsAllButSubmittedJobs) {
  const Client client(address_);
  const JobInfo submitted = client.submit("s", bulky(client));
  client.eval(bulky(client));
  auto waiting = std::async(std::launch::async, [&] { client.wait(bulky(client)); });
  ASSERT_TRUE(comes_to_hold(3));
  client.close();
  EXPECT_EQ(reason_from([&] { waiting.get(); }), "CANCELLED");
  ASSERT_TRUE(comes_to_hold(1));
  EXPECT_EQ(gpu().jobs().at(1).id, submitted.id);
  EXPECT_EQ(engine_->status().leases, 2);
  EXPECT_EQ(reason_from([&] { client.ones({1}).item<double>(); }), "CANCELLED");
}

TEST_P(ClientJobs, ASubmittedJobOutlivesItsClientAndOperands) {
  JobInfo job;
  {
    const Client client(address_);
    const Floats threes(100'000, 3);
    const Tensor unawaited = client.ones({1}, DType::kFloat32) + 1;
    client.eval(unawaited);
    const Tensor three = min(client.borrow(std::span{threes}, {100'000}));
    job = client.with_priority(7).submit("s", bulky(client) * 0 + three * unawaited);
  }
  EXPECT_EQ(job.priority, 7);
  EXPECT_EQ(gpu().wait_job(job.id, 1ms).state, JobState::kQueued);
  unblock();
  EXPECT_EQ(gpu().wait_job(job.id).state, JobState::kSucceeded);
  EXPECT_EQ(std::ranges::count(gpu().named("s").get<float>(), 6), 4 << 20);
  EXPECT_EQ(gpu().cancel_job(job.id).state, JobState::kSucceeded);
}

TEST_P(ClientJobs, AWaitGivesEachOutageItsOwnTime) {
  LossyProxy proxy(server_->ports()[0]);
  const Client far(proxy.address(), {.resume_timeout = 2s});
  const JobInfo job = far.submit("s", bulky(far));
  auto waiting = std::async(std::launch::async, [&] { return far.wait_job(job.id).state; });
  for (const auto calm : {50ms, 2100ms}) {
    EXPECT_EQ(waiting.wait_for(calm), std::future_status::timeout);
    proxy.cut();
  }
  unblock();
  EXPECT_EQ(waiting.get(), JobState::kSucceeded);
}

TEST_P(ClientJobs, SubmittedJobsAreCancelledTimedOutOrRefused) {
  const JobInfo first = gpu().submit("s", bulky(gpu()));
  const JobInfo timed = gpu().wait_job(gpu().submit("s", bulky(gpu()), {.timeout = 20ms}).id);
  EXPECT_EQ(timed.state, JobState::kFailed);
  EXPECT_EQ(timed.error.value().code(), ErrorCode::kDeadlineExceeded);
  EXPECT_EQ(timed.error.value().reason(), "DEADLINE_EXCEEDED");
  EXPECT_EQ(gpu().cancel_job(first.id).state, JobState::kCancelled);
  EXPECT_EQ(reason_from([&] { gpu().submit("s", gpu().ones({1}), {.put = {.if_generation = 9}}); }),
            "GENERATION_MISMATCH");
  EXPECT_EQ(reason_from([&] { gpu().wait_job("absent"); }), "JOB_NOT_FOUND");
  EXPECT_EQ(reason_from([&] { gpu().cancel_job("\xff"); }), "BAD_NAME");
  EXPECT_EQ(gpu().jobs().size(), 3);
  EXPECT_TRUE(gpu().list().empty());
}

TEST_P(ClientJobs, JobsAreListedWithTheirPriorityOverSeveralPages) {
  const Client humble = gpu().with_priority(-100);
  const Tensor x = bulky(gpu());
  const auto future = humble.get_async(max(x));
  ASSERT_TRUE(comes_to_hold(1));
  std::vector<std::string> ids{gpu().jobs().at(0).id, gpu().jobs().at(1).id};
  for (int i = 0; i < 1001; ++i) {
    const Program trivial{{InlineTensor{{DType::kInt8, {0}}, {}}}, {}, {{0, NameWrite{"n"}}}};
    ids.push_back(must(engine_->jobs().submit({"default"}, {.program = trivial})).id);
  }
  const std::vector<JobInfo> jobs = gpu().jobs();
  EXPECT_TRUE(std::ranges::equal(jobs, ids, {}, &JobInfo::id));
  EXPECT_EQ(jobs[1].priority, -100);
  EXPECT_EQ(reason_from([&] { gpu().with_priority(101); }), "BAD_VALUE");
}

TELEMAT_ON_EVERY_BACKEND(ClientJobs);

}  // namespace
}  // namespace telemat::testing
