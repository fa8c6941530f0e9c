#include "client/src/crew.h"

#include <algorithm>
#include <system_error>

#include "core/clock.h"
#include "wire/tuning.h"

namespace telemat::detail {
namespace {

/// The parts of a batch mostly end together, and sooner than a sleeping thread would wake.
constexpr std::chrono::microseconds kLongestJoinSpin{500};

}  // namespace

struct Crew::Batch {
  void run(std::size_t index) {
    const Status status = part(index, stop.get_token());
    if (status.ok()) return;
    if (!failed.exchange(true)) first_failure = status;
    stop.request_stop();
  }

  const Part& part;
  std::atomic<std::size_t> unfinished;  ///< The batch may be gone as soon as this is 0.
  std::stop_source stop{};
  std::atomic<bool> failed = false;
  Status first_failure{};
};

Crew::~Crew() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

Status Crew::run(std::size_t count, const std::stop_token& stop, const Part& part) {
  if (count <= 1) return count == 0 ? OkStatus() : part(0, stop);
  Batch batch{part, count - 1};
  const std::stop_callback forward(stop, [&] { batch.stop.request_stop(); });
  std::unique_lock lock(mutex_);
  try {
    for (; spare_ < count - 1; ++spare_) threads_.emplace_back([this] { work(); });
  } catch (const std::system_error& failure) {
    return error(reason::kLimitExceeded, "cannot start a thread for a transfer: ", failure.what());
  }
  spare_ -= count - 1;
  for (std::size_t index = 1; index < count; ++index) tasks_.push_back({&batch, index});
  lock.unlock();
  wanted_.notify_one();
  batch.run(0);

  const Time give_up = Clock::now() + std::min(wire::polling_time(), kLongestJoinSpin);
  while (batch.unfinished > 0 && Clock::now() < give_up) {
  }
  if (batch.unfinished > 0) {
    lock.lock();
    finished_.wait(lock, [&] { return batch.unfinished == 0; });
    lock.unlock();
  }
  return batch.first_failure;
}

void Crew::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    wanted_.wait(lock, [&] { return closing_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const Task task = tasks_.front();
    tasks_.pop_front();
    // Waking a thread takes a system call, so each that wakes takes a share of them.
    const std::size_t others = std::min<std::size_t>(tasks_.size(), 3);
    lock.unlock();
    for (std::size_t i = 0; i < others; ++i) wanted_.notify_one();
    task.batch->run(task.index);
    lock.lock();
    ++spare_;
    if (--task.batch->unfinished == 0) finished_.notify_all();
  }
}

}  // namespace telemat::detail
