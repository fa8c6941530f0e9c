#include "server/device/workers.h"

namespace telemat {

Workers::Workers(unsigned threads) {
  for (unsigned i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

Workers::~Workers() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void Workers::post(const Tenant& tenant, std::function<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    queues_[tenant].push_back(std::move(task));
  }
  posted_.notify_one();
}

void Workers::work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, stop, [&] { return !queues_.empty(); });
    if (stop.stop_requested()) return;
    auto queue = queues_.upper_bound(last_served_);
    if (queue == queues_.end()) queue = queues_.begin();
    last_served_ = queue->first;
    const std::function<void()> task = std::move(queue->second.front());
    queue->second.pop_front();
    if (queue->second.empty()) queues_.erase(queue);
    lock.unlock();
    task();
  }
}

}  // namespace telemat
