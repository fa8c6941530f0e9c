// Many callers that keep a server busy.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>

#include "bench/measure.h"

namespace telemat::bench {

/// Clients over TCP, and the server's account of their jobs.
class Crowd {
 public:
  /// One thread's loop: it sends jobs for as long as `more()`, and tells `done` when each answered
  /// one was sent.
  class Caller {
   public:
    using Clock = std::chrono::steady_clock;

    std::size_t index() const { return index_; }
    const Client& client() const { return crowd_->clients_[index_ % crowd_->clients_.size()]; }
    bool more() const { return crowd_->phase_ != Phase::kStopping; }
    void done(Clock::time_point sent);

   private:
    friend Crowd;

    Caller(Crowd& crowd, std::size_t index) : crowd_(&crowd), index_(index) {}

    Crowd* crowd_;
    std::size_t index_;
    bool answered_ = false;
    std::vector<double> latencies_;
  };

  Crowd(const Bench& bench, int clients);

  /// Runs `loop` on `callers` threads, which are dealt the clients in turn. Measures them for
  /// `seconds`, once all have had an answer and the server has stopped building kernels. Call it
  /// once.
  Figures drive(int callers, double seconds, const std::function<void(Caller&)>& loop);

 private:
  enum class Phase : std::uint8_t { kWarming, kMeasuring, kStopping };

  /// Sums over one client's measured jobs.
  struct Tally {
    std::mutex mutex;
    double jobs = 0;
    double merged_jobs = 0;
    double reused_plans = 0;
    double queue_seconds = 0;
    double compute_seconds = 0;
  };

  void warm_up(int callers, double seconds) const;
  Figures reported_means();

  std::atomic<Phase> phase_ = Phase::kWarming;
  std::atomic<int> answered_callers_ = 0;
  std::deque<Tally> tallies_;
  std::vector<Client> clients_;
};

}  // namespace telemat::bench
