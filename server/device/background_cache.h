#pragma once

#include <algorithm>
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
/// not kept. Room is made at the cost of whoever asked for the most of what it holds, so that a
/// flood of new keys pushes out only its sender's. One thread at a time may use it.
template <class T>
class BackgroundCache {
 public:
  BackgroundCache(unsigned threads, std::size_t capacity)
      : capacity_(capacity), workers_(threads) {}

  /// `task()` is called only on a miss, and returns the function that a worker will run.
  template <class MakeTask>
  Eventual<T> get(const std::string& key, const Sender& sender, MakeTask task) {
    if (const auto found = index_.find(key); found != index_.end()) {
      const auto entry = found->second;
      if (!has_arrived(entry->value) || entry->value.get().ok()) {
        recent_.splice(recent_.begin(), recent_, entry);
        return entry->value;
      }
      erase(entry);
    }
    const auto work = std::make_shared<std::packaged_task<StatusOr<T>()>>(task());
    Eventual<T> value = work->get_future().share();
    workers_.post(sender, [work] { (*work)(); });
    const auto share = shares_.try_emplace(sender).first;
    ++share->second;
    recent_.push_front({key, value, share});
    index_.emplace(recent_.front().key, recent_.begin());
    if (recent_.size() > capacity_) {
      const auto oldest_of_most = std::max_element(
          recent_.rbegin(), recent_.rend(),
          [](const Entry& a, const Entry& b) { return a.share->second < b.share->second; });
      erase(std::prev(oldest_of_most.base()));
    }
    return value;
  }

 private:
  using Shares = std::map<Sender, std::size_t>;
  struct Entry {
    std::string key;
    Eventual<T> value;
    Shares::iterator share;
  };
  using Entries = std::list<Entry>;

  void erase(Entries::iterator entry) {
    if (--entry->share->second == 0) shares_.erase(entry->share);
    index_.erase(entry->key);
    recent_.erase(entry);
  }

  std::size_t capacity_;
  Shares shares_;
  Entries recent_;
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
  Workers workers_;
};

}  // namespace telemat
