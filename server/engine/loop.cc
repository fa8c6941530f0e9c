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
constexpr Duration kLongTurn = 40us;
constexpr int kNapsToATurn = 8;
constexpr int kNapShare = 1000;  ///< Polling delays a job by about one part in this many.

constexpr unsigned kHelpers = 4;
constexpr int kMostSkippedAdvances = 8;

bool has_spare_cores() {
  static const bool spare = std::thread::hardware_concurrency() >= 4;
  return spare;
}

/// One round of a wait for another core. Yielding is a system call, so it comes only now and then.
void relax(unsigned round) {
  if (round % 128 == 127) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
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
  has_discarded_ = true;
  changed_.notify_one();
}

std::vector<std::shared_ptr<void>> Mailbox::take() {
  if (!has_discarded_) return {};
  const std::scoped_lock lock(mutex_);
  has_discarded_ = false;
  return std::exchange(discarded_, {});
}

bool Mailbox::wait(Duration timeout) {
  if (timeout > 0s && !woken_) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [&] { return woken_ || has_discarded_; });
  }
  return woken_.exchange(false);
}

void Mailbox::watch(Time end) const {
  for (unsigned round = 0; !woken_ && !has_discarded_ && Clock::now() < end; ++round) relax(round);
}

/// A turn is shorter than a wake-up, so threads that slept on the lock would form a convoy.
std::unique_lock<std::mutex> Loop::acquire() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  ++contenders_;
  if (has_spare_cores()) {
    const Time give_up = Clock::now() + kSpin;
    for (unsigned round = 0; !lock.try_lock() && Clock::now() < give_up; ++round) relax(round);
  }
  if (!lock) lock.lock();
  --contenders_;
  return lock;
}

Loop::Turn::Turn(Loop& loop, Kind kind) : loop_(loop), kind_(kind), lock_(loop.acquire()) {
  loop_.count_edge();
  loop_.now_ = Clock::now();
  loop_.mailbox_.take();
}

Loop::Turn::~Turn() {
  bool wake = false;
  const bool polling = kind_ == Kind::kPolling;
  if (kind_ != Kind::kFeeding || loop_.contenders_ == 0 ||
      ++loop_.skipped_ > kMostSkippedAdvances) {
    loop_.skipped_ = 0;
    const Outlook outlook = loop_.advance_();
    if (polling) loop_.polled_ = outlook;
    wake = !polling && (outlook.pace == Pace::kWorking || outlook.pace > loop_.polled_.pace ||
                        (outlook.timers && !loop_.polled_.timers));
  }
  std::vector<std::function<void()>> due = std::exchange(loop_.due_, {});
  loop_.count_edge();
  lock_.unlock();
  if (wake) loop_.mailbox_.wake();
  for (auto& completion : due) std::exchange(completion, nullptr)();
}

void Loop::start(std::function<Outlook()> advance) {
  advance_ = std::move(advance);
  if (has_spare_cores()) helpers_ = std::make_unique<Workers>(kHelpers);
  poller_ = std::jthread([this](const std::stop_token& stop) { poll(stop); });
}

void Loop::stop() {
  poller_.request_stop();
  mailbox_.wake();
  poller_.join();
  while (offloaded_ > 0) std::this_thread::yield();
  helpers_.reset();
  mailbox_.take();
}

void Loop::offload(std::function<void()> work) {
  if (helpers_ == nullptr) return defer(std::move(work));
  ++offloaded_;
  defer([this, work = std::move(work)]() mutable {
    helpers_->post({}, [this, work = std::move(work)] {
      work();
      --offloaded_;
    });
  });
}

void Loop::poll(const std::stop_token& stop) {
  prctl(PR_SET_TIMERSLACK, 1000);
  Time woken = Clock::now();
  Time worked;
  for (unsigned round = 0; !stop.stop_requested(); ++round) {
    Time began;
    {
      const Turn turn(*this, Turn::Kind::kPolling);
      began = now();
    }
    Duration nap = polled_.timers ? kTimerNap : 1h;
    if (polled_.pace == Pace::kCopying) nap = kCopyNap;
    if (polled_.pace == Pace::kWorking) {
      worked = Clock::now();
      const Duration waited = worked - woken;
      const Duration spin = has_spare_cores() ? kLongSpin : kSpin;
      nap = waited < spin ? 0s
                          : std::clamp(waited / kNapShare, kShortestNap,
                                       polled_.copying ? kCopyNap : kLongestNap);
      // A turn over a long queue takes long, and the core is needed for the jobs.
      if (!has_spare_cores() && worked - began > kLongTurn)
        nap = std::max(nap, std::min(kNapsToATurn * (worked - began), kLongestNap));
    }
    if (!has_spare_cores()) {
      if (nap == 0s) std::this_thread::yield();
    } else if (nap == 0s) {
      // Whoever takes the lock polls the devices too.
      const Time give_up = Clock::now() + kSpin;
      do {
        relax(round++);
      } while (contenders_ > 0 && Clock::now() < give_up);
    } else if (polled_.pace == Pace::kIdle) {
      // A client's next job often follows its last at once.
      mailbox_.watch(worked + kLongSpin);
    }
    if (mailbox_.wait(nap)) woken = Clock::now();
  }
}

}  // namespace telemat
