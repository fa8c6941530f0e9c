// Several threads send jobs to one engine, and stop each other's at random moments.
#include <deque>
#include <mutex>
#include <numeric>
#include <random>
#include <set>

#include "tests/support/backends.h"
#include "tests/support/engine_calls.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

constexpr int kStormThreads = 4;
constexpr int kStormJobsEach = 4000;
constexpr std::int64_t kStormRow = 8;
constexpr std::uint64_t kStormUploadId = 0;
const TensorType kStormType{DType::kInt64, {kStormRow}};

/// Every tensor in the storm is 0, 1, 2... plus some number.
std::vector<std::int64_t> row_from(std::int64_t first) {
  std::vector<std::int64_t> row(kStormRow);
  std::iota(row.begin(), row.end(), first);
  return row;
}

template <class T, class Call>
StatusOr<T> outcome_of_call(Call call) {
  const auto promise = std::make_shared<std::promise<StatusOr<T>>>();
  auto future = promise->get_future();
  call([promise](StatusOr<T> result) { promise->set_value(std::move(result)); });
  return future.get();
}

struct StormJob {
  std::int64_t first = 0;  ///< Of its answer.
  Destination destination{};
  const StormJob* source = nullptr;
  std::set<std::string> excuses{};  ///< The reasons for which it may fail.
  JobOrder order{};
  std::future<StatusOr<JobResult>> result{};
};

/// What the threads share.
struct Storm {
  std::mutex mutex;
  std::deque<std::function<void()>> stops;  ///< Any thread may run them.
  std::map<std::string, int> outcomes;
  std::atomic<int> sent = 0;
  std::atomic<int> ended = 0;

  void run_stops(std::size_t most) {
    for (std::unique_lock lock(mutex); most > 0 && !stops.empty(); --most) {
      const std::function<void()> stop = std::move(stops.front());
      stops.pop_front();
      lock.unlock();
      stop();
      lock.lock();
    }
  }
};

/// Some jobs under one lease, of which some wait for an upload that ends after they are sent.
class StormBurst {
 public:
  StormBurst(Engine& engine, Storm& storm, Tenant tenant, std::mt19937& random)
      : engine_(engine), storm_(storm), sender_{std::move(tenant)}, random_(random) {}

  /// Gives the number of jobs.
  int run() {
    const int count = 1 + below(60);
    const int way = below(3);
    const Upload upload =
        must(engine_.uploads().open(sender_.tenant, {lease_, kStormUploadId}, kStormType));
    for (int i = 0; i < count; ++i) {
      StormJob& job = make_job(way == 2);
      way == 0 ? execute(job) : way == 1 ? feed(job) : submit(job);
      storm_.run_stops(below(3));
    }
    if (way == 1 && below(3) == 0) {
      for (StormJob& job : jobs_) job.excuses.insert("CANCELLED");
      later([&jobs = engine_.jobs(), flow = flow_] { jobs.end_flow(flow); });
    }
    storm_.run_stops(below(count));
    finish(upload);
    storm_.run_stops(SIZE_MAX);
    for (StormJob& job : jobs_) check(job, way);
    must(engine_.tensors().close_lease(sender_.tenant, lease_));
    return count;
  }

 private:
  int below(int count) { return static_cast<int>(random_() % count); }

  void later(std::function<void()> stop) {
    const std::scoped_lock lock(storm_.mutex);
    storm_.stops.push_back(std::move(stop));
  }

  StormJob& make_job(bool must_keep) {
    const std::int64_t number = ++storm_.sent;
    StormJob& job = jobs_.emplace_back(StormJob{number});
    std::vector<Input> inputs{tensor_of(row_from(0), {kStormRow}),
                              tensor_of(std::vector{number}, {})};
    if (must_keep || below(2) == 0) {
      if (below(3) == 0) {
        inputs[0] = TensorRef{LeasedId{lease_, kStormUploadId}, kStormType};
      } else if (last_kept_ != nullptr && below(2) == 0) {
        inputs[0] = TensorRef{std::get<LeasedId>(last_kept_->destination), kStormType};
        job.source = last_kept_;
        job.first += last_kept_->first;
      }
      job.destination = NameWrite{absl::StrCat("n", number)};
      if (below(4) != 0) {
        job.destination = LeasedId{lease_, static_cast<std::uint64_t>(number)};
        last_kept_ = &job;
      }
    }
    job.order = {.program = one_node(ElementwiseOp::kAdd, std::move(inputs), job.destination),
                 .tag = static_cast<std::uint64_t>(number)};
    job.order.program.priority = below(8) == 0 ? 1 : 0;
    if (below(5) < 2) {
      job.excuses.insert("DEADLINE_EXCEEDED");
      job.order.deadline = Clock::now() + std::chrono::microseconds{1 << below(14)};
    }
    if (below(2) == 0) job.excuses.insert("CANCELLED");
    const auto promise = std::make_shared<std::promise<StatusOr<JobResult>>>();
    job.result = promise->get_future();
    // A second call would throw.
    job.order.done = [promise, &ended = storm_.ended](StatusOr<JobResult> result) {
      ++ended;
      promise->set_value(std::move(result));
    };
    return job;
  }

  void execute(StormJob& job) {
    Jobs& jobs = engine_.jobs();
    const JobNumber number = jobs.execute(sender_, std::move(job.order));
    if (!job.excuses.contains("CANCELLED")) return;
    later([&jobs, tenant = sender_.tenant, number] { jobs.drop(tenant, number); });
  }

  void feed(StormJob& job) {
    Jobs& jobs = engine_.jobs();
    const std::uint64_t tag = job.order.tag;
    ASSERT_EQ(jobs.feed(sender_, flow_, std::array{&job.order}, SIZE_MAX), 1);
    if (!job.excuses.contains("CANCELLED")) return;
    later([&jobs, flow = flow_, tag] { jobs.cancel_tags(flow, {tag}); });
  }

  void submit(StormJob& job) {
    Jobs& jobs = engine_.jobs();
    const Completion<JobResult> done = std::exchange(job.order.done, nullptr);
    const StatusOr<JobInfo> info = jobs.submit(sender_, std::move(job.order));
    if (!info.ok()) return done(info.status());
    jobs.wait(sender_.tenant, info->id, Time::max(), [done](StatusOr<JobView> view) {
      const JobInfo last = must(std::move(view)).info;
      EXPECT_TRUE(last.ended());
      if (last.state == JobState::kSucceeded) return done(JobResult{});
      const Error& why = last.error.value();
      done(
          error(Reason{static_cast<absl::StatusCode>(why.code()), why.reason().c_str()}, "failed"));
    });
    if (!job.excuses.contains("CANCELLED")) return;
    later([&jobs, tenant = sender_.tenant, id = info->id] {
      jobs.cancel({tenant}, {}, id,
                  [](StatusOr<JobView> view) { EXPECT_TRUE(must(std::move(view)).info.ended()); });
    });
  }

  void finish(const Upload& upload) {
    Uploads& uploads = engine_.uploads();
    Chunk chunk = must(outcome_of_call<Chunk>(
        [&](const auto& done) { uploads.stage(upload, {0, kStormType.size_bytes()}, done); }));
    const std::vector<std::int64_t> row = row_from(0);
    std::ranges::copy(std::as_bytes(std::span{row}), chunk->bytes().begin());
    must(uploads.write(upload, 0, std::move(chunk)));
  }

  static bool is_excused(const StormJob* job, const std::string& reason) {
    return job != nullptr && (job->excuses.contains(reason) || is_excused(job->source, reason));
  }

  void check(StormJob& job, int way) {
    StatusOr<JobResult> result = job.result.get();
    const std::string reason = result.ok() ? "OK" : reason_in(result);
    EXPECT_TRUE(result.ok() || is_excused(&job, reason)) << result.status();
    {
      const std::scoped_lock lock(storm_.mutex);
      ++storm_
            .outcomes[absl::StrCat("way ", way, ", place ", job.destination.index(), ", ", reason)];
    }
    const auto* name = std::get_if<NameWrite>(&job.destination);
    if (const auto* id = std::get_if<LeasedId>(&job.destination)) {
      result = read({*id, kStormType});
      EXPECT_EQ(result.ok() ? "OK" : reason_in(result), reason);
    } else if (name != nullptr) {
      const TensorRef ref{NamedId{name->name}};
      result = read(ref);
      const auto erased = outcome_of_call<std::monostate>(
          [&](const auto& done) { engine_.tensors().erase(sender_.tenant, ref, done); });
      EXPECT_EQ(result.ok(), reason == "OK");
      EXPECT_EQ(erased.ok(), reason == "OK");
    }
    if (!result.ok()) return;
    EXPECT_EQ(values_of<std::int64_t>(result->items.at(0).tensor.bytes), row_from(job.first));
  }

  StatusOr<JobResult> read(const TensorRef& ref) {
    return outcome_of_call<JobResult>([&](const auto& done) {
      engine_.jobs().execute(sender_, {.program = {{ref}, {}, {{0}}}, .done = done});
    });
  }

  Engine& engine_;
  Storm& storm_;
  Sender sender_;
  std::mt19937& random_;
  std::string lease_ = must(engine_.tensors().open_lease(sender_.tenant, std::chrono::minutes{10}));
  FlowRef flow_ = std::make_shared<JobFlow>();
  std::deque<StormJob> jobs_;
  const StormJob* last_kept_ = nullptr;
};

class EngineStorm : public BackendTest {
 protected:
  void start(Devices devices) override {
    engine_ = must(Engine::open(std::move(devices), {.limits = {.several_tenants = true}}));
  }

  bool holds_nothing() {
    const ServerStatus status = engine_->status();
    std::uint64_t held =
        status.jobs + status.leases + status.leased_tensors + status.named_tensors + status.uploads;
    for (const DeviceStatus& d : status.devices) held += d.memory_used_bytes + d.pinned_used_bytes;
    for (const TenantStatus& tenant : status.tenants) held += tenant.memory_used_bytes;
    return held == 0;
  }

  Storm storm_;
  std::unique_ptr<Engine> engine_;
};

TEST_P(EngineStorm, EachJobEndsOnceAndAllMemoryReturns) {
  std::vector<std::future<void>> threads(kStormThreads);
  for (int thread = 0; thread < kStormThreads; ++thread) {
    threads[thread] = std::async(std::launch::async, [this, thread] {
      std::mt19937 random(thread);
      for (int jobs = 0; jobs < kStormJobsEach;) {
        jobs += StormBurst(*engine_, storm_, absl::StrCat("tenant", thread % 3), random).run();
      }
    });
  }
  for (auto& thread : threads) thread.get();

  EXPECT_TRUE(eventually([&] { return holds_nothing(); })) << to_string(engine_->status());
  engine_.reset();
  EXPECT_EQ(storm_.ended, storm_.sent);
  // Three ways, places and outcomes, but a submitted job has no reply.
  EXPECT_EQ(storm_.outcomes.size(), 3 * 3 * 3 - 3) << ::testing::PrintToString(storm_.outcomes);
  for (const auto& [outcome, count] : storm_.outcomes) EXPECT_GE(count, 10) << outcome;
}

TELEMAT_ON_FOUR_DEVICES(EngineStorm);

}  // namespace
}  // namespace telemat::testing
