// The streams' queues: what is ordered after what, and when it runs.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

namespace telemat::stand_in {

/// The end of a queue's first `steps` steps.
struct Point {
  std::size_t queue = 0;
  std::size_t steps = 0;
};

/// How much of each queue is sure to be over: a vector clock.
class Past {
 public:
  bool includes(Point point) const;
  void add(Point point);
  void add(const Past& other);

 private:
  std::map<std::size_t, std::size_t> steps_;
};

struct Moment {
  Point point;
  Past past;  ///< Includes `point`.
};

/// Nothing runs until the host waits, and then only what it waits for, so a reader that lacks a
/// wait runs before its writer. A queue that another waits for then runs on as far as it can, so a
/// writer that lacks a wait overtakes its reader.
class Timeline {
 public:
  std::size_t add_queue();
  Moment push(std::size_t queue, std::function<void()> work = [] {});
  void push_wait(std::size_t queue, const Moment& awaited);

  bool has_run(Point point) const { return queues_[point.queue].run >= point.steps; }
  /// The host waits, so all that it queues from now on comes after `moment`.
  void finish(const Moment& moment);
  const Past& host_past() const { return host_past_; }
  std::size_t steps_run() const { return steps_run_; }

 private:
  struct Step {
    std::function<void()> work;
    std::optional<Point> awaited{};
  };
  struct Queue {
    std::deque<Step> pending;
    std::size_t run = 0;
    Past past;
  };

  bool try_step(std::size_t index);
  void run_to(Point point);

  std::vector<Queue> queues_;
  Past host_past_;
  std::size_t steps_run_ = 0;
};

}  // namespace telemat::stand_in
