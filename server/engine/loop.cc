#include "server/engine/loop.h"

#include <sys/prctl.h>

#include <algorithm>

namespace telemat {
namespace {

using namespace std::chrono_literals;

/// A small job is over in less time than a sleep takes, so polling starts without one.
constexpr Duration kSpin = 150us;
/// Where cores are to spare, it goes on until a nap would be a small part of the job.
constexpr Duration kLongSpin = 5ms;
constexpr Duration kShortestNap = 20us;
constexpr Duration kLongestNap = 1ms;
constexpr Duration kCopyNap = 40us;
constexpr Duration kTimerNap = 50ms;
constexpr int kNapShare = 1000;  ///< Polling delays a job by about one part in this many.

bool has_spare_cores() {
  static const bool spare = std::thread::hardware_concurrency() >= 4;
  return spare;
}

/// A turn is shorter than a wake-up, so threads that slept on the lock would form a convoy.
std::unique_lock<std::mutex> acquire(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock && has_spare_cores()) {
    const Time give_up = Clock::now() + kSpin;
    while (!lock.try_lock() && Clock::now() < give_up) std::this_thread::yield();
  }
  if (!lock) lock.lock();
  return lock;
}

}  // namespace

void Mailbox::wake() {
  {
    const std::scoped_lock lock(mutex_);
    woken_ = true;
  }
  changed_.notify_one();
}

void Mailbox::discard(std::shared_ptr<void> object) {
  const std::scoped_lock lock(mutex_);
  discarded_.push_back(std::move(object));
  changed_.notify_one();
}

std::vector<std::shared_ptr<void>> Mailbox::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(discarded_, {});
}

bool Mailbox::wait(Duration timeout) {
  std::unique_lock lock(mutex_);
  if (timeout > 0s) changed_.wait_for(lock, timeout, [&] { return woken_ || !discarded_.empty(); });
  return std::exchange(woken_, false);
}

Loop::Turn::Turn(Loop& loop, bool polling)
    : loop_(loop), polling_(polling), lock_(acquire(loop.mutex_)) {
  loop_.now_ = Clock::now();
  loop_.mailbox_.take();
}

Loop::Turn::~Turn() {
  const Outlook outlook = loop_.advance_();
  if (polling_) loop_.polled_ = outlook;
  const bool wake =
      !polling_ && (outlook.pace == Pace::kWorking || outlook.pace > loop_.polled_.pace ||
                    (outlook.timers && !loop_.polled_.timers));
  const std::vector<std::function<void()>> due = std::exchange(loop_.due_, {});
  lock_.unlock();
  if (wake) loop_.mailbox_.wake();
  for (const auto& completion : due) completion();
}

void Loop::start(std::function<Outlook()> advance) {
  advance_ = std::move(advance);
  poller_ = std::jthread([this](const std::stop_token& stop) { poll(stop); });
}

void Loop::stop() {
  poller_.request_stop();
  mailbox_.wake();
  poller_.join();
  mailbox_.take();
}

void Loop::poll(const std::stop_token& stop) {
  prctl(PR_SET_TIMERSLACK, 1000);
  Time woken = Clock::now();
  while (!stop.stop_requested()) {
    {
      const Turn turn(*this, true);
    }
    Duration nap = polled_.timers ? kTimerNap : 1h;
    if (polled_.pace == Pace::kCopying) nap = kCopyNap;
    if (polled_.pace == Pace::kWorking) {
      const Duration waited = Clock::now() - woken;
      const Duration spin = has_spare_cores() ? kLongSpin : kSpin;
      nap = waited < spin ? 0s : std::clamp(waited / kNapShare, kShortestNap, kLongestNap);
    }
    if (nap == 0s) std::this_thread::yield();
    if (mailbox_.wait(nap)) woken = Clock::now();
  }
}

}  // namespace telemat
