#pragma once

#include <list>

#include "core/ration.h"
#include "server/engine/job_record.h"
#include "server/engine/limits.h"
#include "server/engine/loop.h"

namespace telemat {

/// Counts the accepted jobs and their bytes against the limits, and holds the streams that wait for
/// room. All of it needs a turn.
class QueueRoom {
 public:
  /// A stream with `jobs` to put in.
  struct Feeder {
    Tenant tenant;
    FlowRef flow;
    std::size_t jobs;
    std::size_t first_bytes;
    Completion<bool> done;
  };

  explicit QueueRoom(const Limits& limits);

  std::size_t jobs() const { return jobs_.used(); }

  /// BUSY unless the job fits.
  Status check(const JobRecord& job) const;
  void enter(JobRecord& job);
  void leave(const JobRecord& job);

  /// Whether the job may start before its inputs are whole. If so, it holds a place until it
  /// leaves.
  bool take_early_place(JobRecord& job);

  /// Whether a stream should hold its next job back. One that can never fit is not, but refused.
  bool must_wait(const Tenant& tenant, const JobFlow& flow, std::size_t queued_bytes) const;
  void add_feeder(Feeder feeder);
  /// Has the feeders looked at again, though no job has left.
  void reconsider() { room_made_ = true; }
  bool can_wake() const { return room_made_ && !feeders_.empty(); }
  /// In order, and only as many as can put something in.
  void wake_feeders(Loop& loop);
  /// Room or no room: that stream's, or with null, all.
  void dismiss_feeders(Loop& loop, const JobFlow* flow);

 private:
  Ration jobs_;
  Ration bytes_;
  Ration early_;
  std::list<Feeder> feeders_;
  bool room_made_ = false;
};

}  // namespace telemat
