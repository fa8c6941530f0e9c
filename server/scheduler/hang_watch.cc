#include "server/scheduler/hang_watch.h"

#include <algorithm>

namespace telemat {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks{50};
/// A longer gap means that the server was idle, or that the whole process was suspended.
constexpr std::chrono::milliseconds kLongestCountedGap{100};
/// Estimates are rough, and other programs may be using the device.
constexpr double kGraceEstimates = 20;
/// A copy has no estimate, and may wait for the host's pages.
constexpr double kCopyGraceSeconds = 1;

}  // namespace

bool HangWatch::is_due(Time now) const { return now - last_look_ >= kBetweenLooks; }

Status HangWatch::look(std::list<Job>& running, std::span<Stall* const> copies, Time now) {
  const Duration gap = now - std::exchange(last_look_, now);
  double queued_seconds = 0;
  for (const Job& job : running) {
    for (const Lane& lane : job.lanes()) {
      queued_seconds += lane.launches.seconds + lane.peer_copies.seconds;
    }
  }
  // A copy gets the same grace as a step, since it may be queued behind one.
  const auto watch = [&](Stall& stall, const char* what) -> Status {
    if (stall.seconds > timeout_seconds_ + stall.grace_seconds) {
      return error(reason::kDeviceFault, what, " made no progress for ", stall.seconds,
                   " s (--hang-timeout)");
    }
    stall.seconds += to_seconds(std::min<Duration>(gap, kLongestCountedGap));
    stall.grace_seconds = std::max(stall.grace_seconds, kGraceEstimates * queued_seconds);
    return OkStatus();
  };
  for (Job& job : running) {
    if (job.has_queued_steps())
      RETURN_IF_ERROR(watch(job.stall(), "a kernel has hung: a job's steps"));
  }
  for (Stall* stall : copies) {
    stall->grace_seconds = std::max(stall->grace_seconds, kCopyGraceSeconds);
    RETURN_IF_ERROR(watch(*stall, "a copy has hung: it"));
  }
  return OkStatus();
}

}  // namespace telemat
