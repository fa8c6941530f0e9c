#include "server/scheduler/dispatch.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace telemat {
namespace {

/// A job estimated at less than this share of a slice takes the high-priority stream.
constexpr double kUrgentShare = 1.0 / 40;

/// Enough copies for two panels of a product, so that they do not hold up the launches behind them.
constexpr double kCopySlices = 3;

/// A turn ends once it has queued this share of a slice, so a short job runs to its end.
constexpr double kTurnShare = 0.5;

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

  bool has_ordinary_launches() const { return ordinary_.steps > 0; }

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

}  // namespace

/// One device, for one round of turns.
class Dispatcher::Desk {
 public:
  void clear() {
    backlogs_ = {};
    entries_.clear();
    held_ = nullptr;
    ordinary_ = nullptr;
    contended_ = false;
  }

  void add(Job& job, Lane& lane) {
    backlogs_.add(lane);
    if (lane.compute != Stream::kUrgent && !job.ticket().replica) {
      contended_ = contended_ || (ordinary_ != nullptr && ordinary_ != &lane.share);
      ordinary_ = &lane.share;
    }
    if (lane.next == lane.steps.size()) return;
    lane.state.shares.catch_up(lane.share);
    entries_.push_back({&job, &lane});
  }

  /// Says whether it queued any step.
  StatusOr<bool> serve(std::uint64_t& turns, bool memory_to_spare, Time now) {
    bool any = false;
    for (sweep(); !entries_.empty();) {
      Entry& entry = *std::ranges::min_element(entries_, {}, &Entry::rank);
      ASSIGN_OR_RETURN(const bool queued, queue_launch(entry, memory_to_spare, now));
      any = any || queued;
      Lane& lane = *entry.lane;
      const bool more = lane.next < lane.steps.size();
      if (!more || lane.turn_seconds >= kTurnShare * lane.state.device.rates().slice_seconds) {
        entry.job->connection().last_turn = ++turns;
        lane.turn_seconds = 0;
        ++lane.place;
      }
      if (queued && more) continue;
      // If it is not memory that it lacks, most of the others are stopped too.
      const bool stopped = more && allowed_step(entry) == nullptr;
      entry = entries_.back();
      entries_.pop_back();
      if (stopped) sweep();
    }
    return any;
  }

 private:
  struct Entry {
    Job* job;
    Lane* lane;

    /// A turn that was broken off goes on first, since its job holds intermediates.
    std::tuple<double, const Share*, int, bool, std::uint64_t, std::uint64_t> rank() const {
      return {lane->share.time,
              &lane->share,
              -job->priority(),
              lane->turn_seconds == 0,
              job->connection().last_turn,
              lane->place};
    }
  };

  void sweep() {
    std::erase_if(entries_, [&](const Entry& entry) { return allowed_step(entry) == nullptr; });
  }

  const Step* allowed_step(const Entry& entry) {
    const Lane& lane = *entry.lane;
    if (lane.next == lane.steps.size()) return nullptr;
    // Most jobs of a long queue have no room, and that is quicker to find than whether they are
    // ready.
    const Step& next = entry.job->plan().steps[lane.steps[lane.next]];
    const bool room = backlogs_.has_room(lane, next);
    if (!std::holds_alternative<Launch>(next.action))
      return room ? entry.job->next_step(lane) : nullptr;
    const Share& share = lane.share;
    if (!room) {
      const bool least = held_ == nullptr || share.time < held_->time;
      if (least && entry.job->next_step(lane) != nullptr) held_ = &share;
      return nullptr;
    }
    // The urgent and the ordinary streams each have room of their own, but share the device.
    const bool yields =
        held_ != nullptr && share.time > held_->time && lane.state.shares.is_ahead(share);
    return yields ? nullptr : entry.job->next_step(lane);
  }

  /// One launch at most, with the copies before it. Says whether it queued any step.
  StatusOr<bool> queue_launch(const Entry& entry, bool memory_to_spare, Time now) {
    Lane& lane = *entry.lane;
    // The events of launches that overlap would time each other's work, so tenants share a stream.
    if (contended_ && lane.compute != Stream::kUrgent && lane.launches.steps == 0) {
      lane.compute = Stream::kCompute0;
    }
    if (!backlogs_.has_ordinary_launches()) lane.state.shares.rest();
    bool any = false;
    while (const Step* step = allowed_step(entry)) {
      ASSIGN_OR_RETURN(const bool queued, entry.job->queue_step(lane, now, memory_to_spare));
      if (!queued) break;
      backlogs_.add(lane, *step);
      any = true;
      if (std::holds_alternative<Launch>(step->action)) {
        lane.state.shares.queued(lane.share, held_, step->seconds);
        lane.turn_seconds += step->seconds;
        break;
      }
    }
    return any;
  }

  Backlogs backlogs_;
  std::vector<Entry> entries_;
  const Share* held_ = nullptr;  ///< As Shares::queued takes it.
  const Share* ordinary_ = nullptr;
  bool contended_ = false;  ///< Several tenants use the ordinary streams.
};

Dispatcher::Dispatcher() = default;
Dispatcher::~Dispatcher() = default;

void Dispatcher::enrol(Job& job, const std::list<Job>& running) {
  const double longest = longest_seconds(job.plan());
  const std::uint64_t place = ++job.connection().started_jobs;
  for (Lane& lane : job.lanes()) {
    lane.place = place;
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

Status Dispatcher::run(std::list<Job>& running, std::size_t devices, bool memory_to_spare,
                       Time now) {
  desks_.resize(devices);
  // A step on one device may have been waiting for one on another to be queued.
  for (bool again = !running.empty(); again;) {
    for (Desk& desk : desks_) desk.clear();
    for (Job& job : running) {
      for (Lane& lane : job.lanes()) desks_[lane.state.index].add(job, lane);
    }
    again = false;
    for (Desk& desk : desks_) {
      ASSIGN_OR_RETURN(const bool queued, desk.serve(turns_, memory_to_spare, now));
      again = again || (queued && devices > 1);
    }
  }
  return OkStatus();
}

}  // namespace telemat
