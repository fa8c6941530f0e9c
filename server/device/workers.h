#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "core/request.h"

namespace telemat {

/// Threads that take tasks from each tenant in turn, and one tenant's tasks in order. Thread-safe.
/// Destruction waits for the running tasks and drops the rest.
class Workers {
 public:
  explicit Workers(unsigned threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  void post(const Tenant& tenant, std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::map<Tenant, std::deque<std::function<void()>>> queues_;
  Tenant last_served_;
  std::vector<std::jthread> threads_;
};

}  // namespace telemat
