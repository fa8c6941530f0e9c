#include "server/device/workers.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace telemat {

Workers::Workers(unsigned threads) : most_each_(std::max(threads, 2U) - 1) {
  for (unsigned i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

Workers::~Workers() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void Workers::post(const Sender& sender, std::function<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    lines_[sender].tasks.push_back(std::move(task));
  }
  posted_.notify_one();
}

/// The end if no task may start.
Workers::Lines::iterator Workers::next_line() {
  const auto rank = [&](const Lines::value_type& entry) {
    const auto& [sender, line] = entry;
    return std::tuple<bool, bool, const Tenant&, std::uint64_t>{
        line.tasks.empty() || line.running == most_each_, sender.tenant <= last_served_,
        sender.tenant, line.last_turn};
  };
  const auto first = std::ranges::min_element(lines_, {}, rank);
  return first == lines_.end() || std::get<0>(rank(*first)) ? lines_.end() : first;
}

void Workers::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, stop, [&] { return next_line() != lines_.end(); });
    if (stop.stop_requested()) return;
    const auto entry = next_line();
    Line& line = entry->second;
    last_served_ = entry->first.tenant;
    line.last_turn = ++turns_;
    ++line.running;
    std::function<void()> task = std::move(line.tasks.front());
    line.tasks.pop_front();
    if (next_line() != lines_.end()) posted_.notify_one();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    if (--line.running == 0 && line.tasks.empty()) lines_.erase(entry);
  }
}

}  // namespace telemat
