#include "tests/stand_in/timeline.h"

#include <algorithm>

namespace telemat::stand_in {

bool Past::includes(Point point) const {
  const auto found = steps_.find(point.queue);
  return found != steps_.end() && found->second >= point.steps;
}

void Past::add(Point point) { steps_[point.queue] = std::max(steps_[point.queue], point.steps); }

void Past::add(const Past& other) {
  for (const auto& [queue, steps] : other.steps_) add(Point{queue, steps});
}

std::size_t Timeline::add_queue() {
  queues_.emplace_back();
  return queues_.size() - 1;
}

Moment Timeline::push(std::size_t queue, std::function<void()> work) {
  Queue& into = queues_[queue];
  into.pending.push_back({std::move(work)});
  const Point point{queue, into.run + into.pending.size()};
  into.past.add(host_past_);
  into.past.add(point);
  return {point, into.past};
}

void Timeline::push_wait(std::size_t queue, const Moment& awaited) {
  push(queue);
  queues_[queue].pending.back().awaited = awaited.point;
  queues_[queue].past.add(awaited.past);
}

void Timeline::finish(const Moment& moment) {
  run_to(moment.point);
  host_past_.add(moment.past);
}

bool Timeline::try_step(std::size_t index) {
  Queue& queue = queues_[index];
  if (queue.pending.empty()) return false;
  const Step& step = queue.pending.front();
  if (step.awaited && !has_run(*step.awaited)) return false;
  step.work();
  queue.pending.pop_front();
  ++queue.run;
  ++steps_run_;
  return true;
}

void Timeline::run_to(Point point) {
  while (!has_run(point)) {
    if (try_step(point.queue)) continue;
    const Point awaited = *queues_[point.queue].pending.front().awaited;
    run_to(awaited);
    while (try_step(awaited.queue)) continue;
  }
}

}  // namespace telemat::stand_in
