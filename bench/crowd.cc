#include "bench/crowd.h"

#include <future>

#include "bench/latencies.h"

namespace telemat::bench {

void Crowd::Caller::done(Clock::time_point sent) {
  if (!std::exchange(answered_, true)) ++crowd_->answered_callers_;
  if (crowd_->phase_ != Phase::kMeasuring) return;
  latencies_.push_back(std::chrono::duration<double>(Clock::now() - sent).count());
}

Crowd::Crowd(const Bench& bench, int clients) : tallies_(clients) {
  for (Tally& tally : tallies_) {
    ClientOptions options = bench.options(Route::kTcp);
    options.on_job = [this, &tally](const JobReport& job) {
      if (phase_ != Phase::kMeasuring) return;
      const std::lock_guard lock(tally.mutex);
      tally.jobs += 1;
      tally.merged_jobs += job.merged_jobs;
      tally.reused_plans += job.plan_reused ? 1 : 0;
      tally.queue_seconds += job.queue_seconds;
      tally.compute_seconds += job.compute_seconds;
    };
    clients_.emplace_back(bench.settings.server, std::move(options));
  }
}

Figures Crowd::drive(int callers, double seconds, const std::function<void(Caller&)>& loop) {
  std::vector<std::future<std::vector<double>>> threads;
  threads.reserve(callers);
  double measured_seconds = 0;
  try {
    for (int index = 0; index < callers; ++index) {
      threads.push_back(std::async(std::launch::async, [&, index] {
        Caller caller(*this, index);
        try {
          loop(caller);
        } catch (...) {
          phase_ = Phase::kStopping;
          throw;
        }
        return std::move(caller.latencies_);
      }));
    }
    warm_up(callers, seconds / 2);
  } catch (...) {
    phase_ = Phase::kStopping;
    throw;
  }
  if (Phase warming = Phase::kWarming; phase_.compare_exchange_strong(warming, Phase::kMeasuring)) {
    measured_seconds =
        wall_seconds([&] { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); });
  }
  phase_ = Phase::kStopping;
  std::vector<double> latencies;
  for (auto& thread : threads) std::ranges::copy(thread.get(), std::back_inserter(latencies));
  return Figures{{"rate", static_cast<double>(latencies.size()) / measured_seconds}} +
         latency_figures(latencies) + reported_means();
}

void Crowd::warm_up(int callers, double seconds) const {
  const auto warming = [&] { return phase_ == Phase::kWarming; };
  while (warming() && answered_callers_ < callers) {
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  }
  // Merged jobs may need other kernels than a lone one did.
  if (warming()) await_no_new_kernels(clients_[0], seconds);
}

Figures Crowd::reported_means() {
  const auto total = [&](double Tally::* sum) {
    double value = 0;
    for (Tally& tally : tallies_) {
      const std::lock_guard lock(tally.mutex);
      value += tally.*sum;
    }
    return value;
  };
  const double jobs = std::max(1.0, total(&Tally::jobs));
  return {{"merged_jobs", total(&Tally::merged_jobs) / jobs},
          {"plan_reused", total(&Tally::reused_plans) / jobs},
          {"queue_ms", total(&Tally::queue_seconds) / jobs * 1e3},
          {"compute_ms", total(&Tally::compute_seconds) / jobs * 1e3}};
}

}  // namespace telemat::bench
