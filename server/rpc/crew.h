#pragma once

#include <grpcpp/completion_queue.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/clock.h"

namespace telemat::rpc {

/// The threads that serve the completion queue. gRPC passes the socket and the events among all the
/// threads that wait on a queue, and each hand-over is a wake-up. So only as many wait there as
/// have work, and the others sleep. Thread-safe.
class Crew {
 public:
  enum class Need : std::uint8_t { kNone, kOneThread, kAllThreads };

  /// What one long-lived call has asked for lately.
  struct Claim {
    std::int64_t period = -1;
    std::size_t threads = 0;
  };

  void start(grpc::CompletionQueue& queue, unsigned threads);
  /// Waits for the threads, which end once the queue has been shut down.
  void join() { threads_.clear(); }

  /// For as long as a call lasts.
  void enter(Need need);
  void leave(Need need);

  /// A call that is mostly idle has work for so many threads, and so keeps them for a moment.
  void claim(Claim& claim, std::size_t threads);

  /// A client's next job often follows its last at once, so a lone thread polls for a while.
  void expect_jobs();

 private:
  std::size_t wanted() const;
  bool next_event(void*& tag, bool& ok, bool alone);
  void work();

  grpc::CompletionQueue* queue_ = nullptr;
  std::atomic<Time> poll_until_{};
  std::mutex mutex_;
  std::condition_variable needed_;
  std::size_t awake_ = 0;
  std::size_t calls_ = 0;
  std::size_t transfers_ = 0;
  std::int64_t period_ = 0;
  std::size_t claimed_ = 0;         ///< In `period_`.
  std::size_t claimed_before_ = 0;  ///< In the one before it.
  std::vector<std::jthread> threads_;
};

}  // namespace telemat::rpc
