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

/// Threads that take tasks from each tenant in turn, from each of its connections in turn, and from
/// one connection in order. If there are several threads, no connection has them all. Thread-safe.
/// Destruction waits for the running tasks and drops the rest.
class Workers {
 public:
  explicit Workers(unsigned threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  void post(const Sender& sender, std::function<void()> task);

 private:
  struct Line {
    std::deque<std::function<void()>> tasks;
    unsigned running = 0;
    std::uint64_t last_turn = 0;
  };
  using Lines = std::map<Sender, Line>;

  Lines::iterator next_line();
  void work(const std::stop_token& stop);

  const unsigned most_each_;
  std::mutex mutex_;
  std::condition_variable_any posted_;
  Lines lines_;
  Tenant last_served_;
  std::uint64_t turns_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace telemat
