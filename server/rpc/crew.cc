#include "server/rpc/crew.h"

#include <algorithm>

#include "server/rpc/task.h"
#include "wire/tuning.h"

namespace telemat::rpc {
namespace {

std::int64_t this_period() {
  return Clock::now().time_since_epoch() / std::chrono::milliseconds{20};
}

}  // namespace

void Crew::start(grpc::CompletionQueue& queue, unsigned threads) {
  queue_ = &queue;
  for (unsigned i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
}

void Crew::enter(Need need) {
  const std::scoped_lock lock(mutex_);
  if (need == Need::kOneThread) ++calls_;
  if (need == Need::kAllThreads && transfers_++ == 0) needed_.notify_all();
  if (wanted() > awake_) needed_.notify_one();
}

void Crew::leave(Need need) {
  const std::scoped_lock lock(mutex_);
  if (need == Need::kOneThread) --calls_;
  if (need == Need::kAllThreads) --transfers_;
}

void Crew::claim(Claim& claim, std::size_t threads) {
  if (claim.period == this_period() && claim.threads >= threads) return;
  const std::scoped_lock lock(mutex_);
  if (const std::int64_t now = this_period(); now != period_) {
    claimed_before_ = now == period_ + 1 ? claimed_ : 0;
    claimed_ = 0;
    period_ = now;
  }
  if (claim.period != period_) claim = {period_, 0};
  for (; claim.threads < threads; ++claim.threads) {
    ++claimed_;
    if (wanted() > std::max<std::size_t>(awake_, 1)) needed_.notify_one();
  }
}

void Crew::expect_jobs() {
  poll_until_.store(Clock::now() + wire::polling_time(), std::memory_order_relaxed);
}

std::size_t Crew::wanted() const {
  if (transfers_ > 0) return SIZE_MAX;
  const std::int64_t age = this_period() - period_;
  const std::size_t claimed = std::max(age <= 1 ? claimed_ : 0, age == 0 ? claimed_before_ : 0);
  return std::max<std::size_t>(calls_ + claimed, 1);
}

/// False after the shutdown.
bool Crew::next_event(void*& tag, bool& ok, bool alone) {
  while (alone && Clock::now() < poll_until_.load(std::memory_order_relaxed)) {
    const auto found = queue_->AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC));
    if (found != grpc::CompletionQueue::TIMEOUT) return found == grpc::CompletionQueue::GOT_EVENT;
  }
  return queue_->Next(&tag, &ok);
}

void Crew::work() {
  void* tag = nullptr;
  bool ok = false;
  std::unique_lock lock(mutex_);
  while (true) {
    needed_.wait(lock, [&] { return awake_ < wanted(); });
    const bool alone = ++awake_ == 1 && wanted() == 1;
    lock.unlock();
    if (!next_event(tag, ok, alone)) return;
    static_cast<Wakeup*>(tag)->fire(ok);
    lock.lock();
    --awake_;
  }
}

}  // namespace telemat::rpc
