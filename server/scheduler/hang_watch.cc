#include "server/scheduler/hang_watch.h"

#include <algorithm>

namespace telemat {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks{50};
/// A longer gap means that the server was idle, or that the whole process was suspended.
constexpr std::chrono::milliseconds kLongestCountedGap{100};
/// Estimates are rough, and other programs may be using the device.
constexpr double kGraceEstimates = 20;

}  // namespace

Status HangWatch::look(std::list<Job>& running, Time now) {
  if (now - last_look_ < kBetweenLooks) return OkStatus();
  const Duration gap = now - std::exchange(last_look_, now);
  double queued_seconds = 0;
  for (const Job& job : running) {
    for (const Lane& lane : job.lanes()) {
      queued_seconds += lane.launches.seconds + lane.peer_copies.seconds;
    }
  }
  for (Job& job : running) {
    if (!job.has_queued_steps()) continue;
    Job::Stall& stall = job.stall();
    if (stall.seconds > timeout_seconds_ + stall.grace_seconds) {
      return error(reason::kDeviceFault, "a kernel has hung: a job's steps made no progress for ",
                   stall.seconds, " s (--hang-timeout)");
    }
    stall.seconds += to_seconds(std::min<Duration>(gap, kLongestCountedGap));
    stall.grace_seconds = std::max(stall.grace_seconds, kGraceEstimates * queued_seconds);
  }
  return OkStatus();
}

}  // namespace telemat
