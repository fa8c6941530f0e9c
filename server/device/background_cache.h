#pragma once

#include <chrono>
#include <future>
#include <list>
#include <string>
#include <unordered_map>

#include "core/error.h"
#include "server/device/workers.h"

namespace telemat {

template <class T>
using Eventual = std::shared_future<StatusOr<T>>;

template <class T>
bool has_arrived(const Eventual<T>& value) {
  return value.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
}

/// The most recently used results of slow work, each made once by worker threads. A failure is
/// not kept. One thread at a time may use it.
template <class T>
class BackgroundCache {
 public:
  BackgroundCache(unsigned threads, std::size_t capacity)
      : capacity_(capacity), workers_(threads) {}

  /// `task()` is called only on a miss, and returns the function that a worker will run.
  template <class MakeTask>
  Eventual<T> get(const std::string& key, const Tenant& tenant, MakeTask task) {
    if (const auto found = index_.find(key); found != index_.end()) {
      const auto entry = found->second;
      if (!has_arrived(entry->second) || entry->second.get().ok()) {
        recent_.splice(recent_.begin(), recent_, entry);
        return entry->second;
      }
      index_.erase(found);
      recent_.erase(entry);
    }
    const auto work = std::make_shared<std::packaged_task<StatusOr<T>()>>(task());
    Eventual<T> value = work->get_future().share();
    workers_.post(tenant, [work] { (*work)(); });
    recent_.emplace_front(key, value);
    index_.emplace(recent_.front().first, recent_.begin());
    if (recent_.size() > capacity_) {
      index_.erase(recent_.back().first);
      recent_.pop_back();
    }
    return value;
  }

 private:
  using Entries = std::list<std::pair<std::string, Eventual<T>>>;

  std::size_t capacity_;
  Entries recent_;
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
  Workers workers_;
};

}  // namespace telemat
