#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "core/error.h"

namespace telemat::detail {

/// Threads that outlast the transfers they work on. There are as many as were ever needed at once.
/// Thread-safe.
class Crew {
 public:
  using Part = std::function<Status(std::size_t index, const std::stop_token& stop)>;

  Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  /// Runs `part` for each index below `count`, all at once, with index 0 on this thread. The first
  /// to fail gives the result and stops the rest, as `stop` does. A part may call this in turn.
  Status run(std::size_t count, const std::stop_token& stop, const Part& part);

 private:
  struct Batch;
  struct Task {
    Batch* batch;
    std::size_t index;
  };

  void work();

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::condition_variable finished_;
  std::deque<Task> tasks_;
  std::size_t spare_ = 0;  ///< Threads that have no task, less the tasks that wait for one.
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace telemat::detail
