#include "server/scheduler/dispatch.h"

#include <algorithm>
#include <array>

namespace telemat {
namespace {

/// A job estimated at less than this share of a slice takes the high-priority stream.
constexpr double kUrgentShare = 1.0 / 40;

/// Enough copies for two panels of a product, so that they do not hold up the launches behind them.
constexpr double kCopySlices = 3;

constexpr std::size_t kMostSteps = 256;

/// What one device has queued, by the kinds that are limited apart.
class Backlogs {
 public:
  void add(const Lane& lane) {
    add(launches_of(lane), lane.launches);
    add(peer_copies_, lane.peer_copies);
  }

  void add(const Lane& lane, const Step& step) {
    if (Backlog* backlog = limiting(lane, step)) add(*backlog, {1, step.seconds});
  }

  /// Two steps are always allowed, so that the device never waits for the host between them.
  bool has_room(const Lane& lane, const Step& step) {
    const Backlog* backlog = limiting(lane, step);
    if (backlog == nullptr || backlog->steps < 2) return true;
    const double slices = backlog == &peer_copies_ ? kCopySlices : 1;
    return backlog->steps < kMostSteps &&
           backlog->seconds < slices * lane.state.device.rates().slice_seconds;
  }

 private:
  static void add(Backlog& to, const Backlog& more) {
    to.steps += more.steps;
    to.seconds += more.seconds;
  }

  Backlog& launches_of(const Lane& lane) {
    return lane.compute == Stream::kUrgent ? urgent_ : ordinary_;
  }

  Backlog* limiting(const Lane& lane, const Step& step) {
    if (std::holds_alternative<Launch>(step.action)) return &launches_of(lane);
    return std::holds_alternative<CopyAcross>(step.action) ? &peer_copies_ : nullptr;
  }

  Backlog urgent_, ordinary_, peer_copies_;
};

/// On each of the job's devices, one launch at most, with the copies before it. Says whether it
/// queued any step.
StatusOr<bool> take_turn(Job& job, std::vector<Backlogs>& backlogs, bool memory_to_spare,
                         Time now) {
  bool any = false;
  for (Lane& lane : job.lanes()) {
    Backlogs& backlog = backlogs[lane.state.index];
    while (const Step* step = job.next_step(lane)) {
      if (!backlog.has_room(lane, *step)) break;
      ASSIGN_OR_RETURN(const bool queued, job.queue_step(lane, now, memory_to_spare));
      if (!queued) break;
      backlog.add(lane, *step);
      any = true;
      if (std::holds_alternative<Launch>(step->action)) break;
    }
  }
  return any;
}

}  // namespace

void choose_streams(Job& job, const std::list<Job>& running) {
  const double longest = longest_seconds(job.plan());
  for (Lane& lane : job.lanes()) {
    lane.compute = Stream::kUrgent;
    if (longest < lane.state.device.rates().slice_seconds * kUrgentShare) continue;
    std::array<std::size_t, kStreamCount> load{};
    for (const Job& other : running) {
      for (const Lane& used : other.lanes()) {
        if (&used.state == &lane.state)
          load.at(static_cast<std::size_t>(used.compute)) += used.load.bytes();
      }
    }
    const auto* first = &load[static_cast<std::size_t>(Stream::kCompute0)];
    lane.compute = static_cast<Stream>(std::min_element(first, load.cend()) - load.cbegin());
  }
}

Status dispatch(std::list<Job>& running, std::size_t devices, bool memory_to_spare, Time now) {
  if (running.empty()) return OkStatus();
  std::vector<Backlogs> backlogs(devices);
  for (const Job& job : running) {
    for (const Lane& lane : job.lanes()) backlogs[lane.state.index].add(lane);
  }
  // A job that has had its turn goes to the back.
  for (bool progress = true; progress;) {
    progress = false;
    auto next = running.begin();
    for (std::size_t left = running.size(); left > 0; --left) {
      const auto job = next++;
      ASSIGN_OR_RETURN(const bool queued, take_turn(*job, backlogs, memory_to_spare, now));
      if (queued) running.splice(running.end(), running, job);
      progress = progress || queued;
    }
  }
  return OkStatus();
}

}  // namespace telemat
