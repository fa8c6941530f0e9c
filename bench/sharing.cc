// Tenants that share a device: small jobs beside a busy neighbour, and two busy ones by weight.
#include <sys/prctl.h>

#include <condition_variable>
#include <fstream>
#include <future>

#include "bench/latencies.h"
#include "bench/small_products.h"

namespace telemat::bench {
namespace {

using SharingClock = std::chrono::steady_clock;

SharingClock::time_point seconds_from_now(double seconds) {
  return SharingClock::now() +
         std::chrono::duration_cast<SharingClock::duration>(std::chrono::duration<double>(seconds));
}

Client connect_as(const Bench& bench, const std::string& tenant) {
  ClientOptions options = bench.options(Route::kTcp);
  if (!(std::ifstream(bench.settings.token_folder + "/" + tenant) >> options.token)) {
    throw std::runtime_error("it needs --token-folder, with a token in the file " + tenant);
  }
  return Client(bench.settings.server, std::move(options));
}

/// A tenant that keeps float32 products of resident operands queued. Each job returns the sum of
/// its product, which is checked.
class BusyTenant {
 public:
  BusyTenant(const Bench& bench, const std::string& tenant, std::int64_t side)
      : gpu_(connect_as(bench, tenant)),
        side_(side),
        // No sum cancels, so a part that is left out shows.
        a_(gpu_.uniform({side, side}, 1, DType::kFloat32)),
        b_(gpu_.uniform({side, side}, 2, DType::kFloat32)) {
    gpu_.wait(a_, b_);
    const Tensor columns = sum(astype(a_, DType::kFloat64), 0);
    const Tensor rows = sum(astype(b_, DType::kFloat64), 1);
    exact_ = sum(columns * rows).item<double>();
    check(send().get());
  }

  void keep_queued(std::size_t jobs) { depth_ = jobs; }

  /// Enough to fill the scheduler's queue for the device several times over, and so little that
  /// the jobs which are half done are a small part of a window of `seconds`.
  void keep_queued_for_window(double seconds) {
    const double share = gpu_.status().devices.at(0).backend == "cpu" ? 1.0 / 20 : 1.0 / 250;
    const double each = median_of(3, [&] { return wall_seconds([&] { check(send().get()); }); });
    depth_ = static_cast<std::size_t>(std::clamp(share * seconds / each, 3.0, 512.0));
  }

  /// Sends jobs for as long as `more` says, and returns when all are answered.
  void run_while(const std::function<bool()>& more) {
    std::deque<Future<std::vector<float>>> sent;
    do {
      while (sent.size() < depth_ && (sent.empty() || more())) {
        sent.push_back(send());
      }
      check(sent.front().get());
      sent.pop_front();
      ++finished_;
    } while (!sent.empty() || more());
  }

  /// Jobs a second, from the first sent to the last answered.
  double rate_until(SharingClock::time_point end) {
    const double before = finished();
    const double seconds =
        wall_seconds([&] { run_while([&] { return SharingClock::now() < end; }); });
    return (finished() - before) / seconds;
  }

  // Any thread may ask.
  double finished() const { return static_cast<double>(finished_); }
  double device_seconds() const { return gpu_.status().tenants.at(0).device_seconds; }
  double tflop_each() const { return 2e-12 * std::pow(static_cast<double>(side_), 3); }

 private:
  Future<std::vector<float>> send() const {
    // A statement of its own, since a product that a handle still names would be kept.
    const Tensor total = sum(matmul(a_, b_));
    return total.get_async<float>();
  }
  void check(const std::vector<float>& total) const {
    require(std::abs(total.at(0) - exact_) <= 1e-5 * exact_, "the sum of a large product");
  }

  Client gpu_;
  std::int64_t side_;
  std::size_t depth_ = 1;
  Tensor a_;
  Tensor b_;
  double exact_ = 0;
  std::atomic<std::uint64_t> finished_ = 0;
};

/// Sends a small product every millisecond, whether or not the earlier ones are answered, until
/// `more` says no. Gives the times, from schedule to answer, of those scheduled before `end`.
std::vector<double> latencies_on_a_timer(const Client& gpu, SharingClock::time_point end,
                                         const std::function<bool()>& more) {
  struct Sent {
    SharingClock::time_point due;
    Future<std::vector<float>> answer;
  };
  const SmallProducts products;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::optional<Sent>> sent;  // An empty entry ends it.
  const auto hand_over = [&](std::optional<Sent> entry) {
    const std::scoped_lock lock(mutex);
    sent.push_back(std::move(entry));
    changed.notify_one();
  };
  auto latencies = std::async(std::launch::async, [&] {
    std::vector<double> seconds;
    for (std::size_t job = 0;; ++job) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return !sent.empty(); });
      std::optional<Sent> next = std::move(sent.front());
      sent.pop_front();
      lock.unlock();
      if (!next) return seconds;
      const std::vector<float> c = next->answer.get();
      const std::chrono::duration<double> latency = SharingClock::now() - next->due;
      if (job == 0 || next->due < end) seconds.push_back(latency.count());
      products.check(job, c);
    }
  });
  prctl(PR_SET_TIMERSLACK, 1000);
  try {
    auto due = SharingClock::now();
    for (std::size_t job = 0; job == 0 || more(); ++job, due += std::chrono::milliseconds{1}) {
      std::this_thread::sleep_until(due);
      hand_over(Sent{due, products.record(gpu, job).get_async<float>()});
    }
  } catch (...) {
    hand_over(std::nullopt);
    throw;
  }
  hand_over(std::nullopt);
  return latencies.get();
}

/// The window is within both tenants' runs, so each has jobs queued throughout.
Figures shares_of(BusyTenant& heavy, BusyTenant& light, double seconds) {
  heavy.keep_queued_for_window(seconds);
  light.keep_queued_for_window(seconds);
  const double heavy_alone = heavy.rate_until(seconds_from_now(seconds / 4));
  const double light_alone = light.rate_until(seconds_from_now(seconds / 4));
  // The window stays open until both have finished a job, which matters only in a brief trial.
  const auto open = seconds_from_now(seconds / 4);
  const auto close = seconds_from_now(seconds * 5 / 4);
  const auto give_up = close + std::chrono::minutes{1};
  std::atomic<bool> measured = false;
  const auto more = [&] { return !measured && SharingClock::now() < give_up; };
  auto heavy_run = std::async(std::launch::async, [&] { heavy.run_while(more); });
  auto light_run = std::async(std::launch::async, [&] { light.run_while(more); });
  const auto read = [&] {
    return std::array{heavy.finished(), light.finished(), heavy.device_seconds(),
                      light.device_seconds()};
  };
  std::this_thread::sleep_until(open);
  const std::array first = read();
  std::array last = first;
  const double window = wall_seconds([&] {
    std::this_thread::sleep_until(close);
    for (last = read(); more() && !std::ranges::equal(first, last, std::less{}); last = read()) {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
  });
  measured = true;
  heavy_run.get();
  light_run.get();
  if (!std::ranges::equal(first, last, std::less{}))
    throw std::runtime_error("a tenant is starved");
  const double heavy_share = (last[0] - first[0]) / window / heavy_alone;
  const double light_share = (last[1] - first[1]) / window / light_alone;
  return {{"work_ratio", heavy_share / light_share},
          {"device_seconds_ratio", (last[2] - first[2]) / (last[3] - first[3])},
          {"heavy_share", heavy_share},
          {"light_share", light_share}};
}

}  // namespace

void run_neighbour(Bench& bench) {
  const double seconds = bench.settings.seconds.value_or(10);
  const Client gpu = connect_as(bench, "light");
  BusyTenant neighbour(bench, "neighbour", 8192 / bench.settings.shrink);
  neighbour.keep_queued(bench.settings.in_flight.value_or(100));
  const auto alone_for = [&](double span) {
    const auto end = seconds_from_now(span);
    return latencies_on_a_timer(gpu, end, [&] { return SharingClock::now() < end; });
  };
  SmallProducts().time_one(gpu, 0);
  await_no_new_kernels(gpu, std::min(seconds, 0.5));
  std::vector<double> alone = alone_for(seconds / 2);
  bench.output.add("alone", latency_figures(alone));

  neighbour.rate_until(seconds_from_now(seconds / 4));  // The clock settles under the power limit.
  const double rate_alone = neighbour.rate_until(seconds_from_now(seconds));
  const auto end = seconds_from_now(seconds);
  auto busy = std::async(std::launch::async, [&] { return neighbour.rate_until(end); });
  // The small jobs go on while the neighbour's queue empties, since its rate counts that time.
  std::vector<double> beside = latencies_on_a_timer(gpu, end, [&] {
    return busy.wait_for(std::chrono::seconds{0}) != std::future_status::ready;
  });
  const double rate = busy.get();
  bench.output.add(
      "beside a neighbour",
      latency_figures(beside) + Figures{{"neighbour_tflops", rate * neighbour.tflop_each()},
                                        {"alone_tflops", rate_alone * neighbour.tflop_each()},
                                        {"kept", rate / rate_alone}});
}

void run_shares(Bench& bench) {
  const auto measure = [&](const std::string& name, std::int64_t heavy_side,
                           std::int64_t light_side) {
    BusyTenant heavy(bench, "heavy", heavy_side / bench.settings.shrink);
    BusyTenant light(bench, "light", light_side / bench.settings.shrink);
    bench.output.add(name, shares_of(heavy, light, bench.settings.seconds.value_or(10)));
  };
  measure("like jobs", 4096, 4096);
  measure("large jobs at weight 3", 8192, 2048);
  measure("small jobs at weight 3", 2048, 8192);
}

}  // namespace telemat::bench
