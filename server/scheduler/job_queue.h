#pragma once

#include <list>

#include "server/scheduler/allocator.h"
#include "server/scheduler/job.h"

namespace telemat {

/// The node's jobs, from their placement to their answer. Those that share a device get their
/// memory in the order in which they came.
class JobQueue {
 public:
  JobQueue(Fleet& fleet, Replicas& replicas, Allocator& allocator)
      : fleet_(fleet), replicas_(replicas), allocator_(allocator) {}

  /// A job that cannot be planned is answered at once.
  void submit(JobRequest request);

  /// Does all that can be done without waiting. An error means that a device is lost.
  StatusOr<Pace> advance(Time now);

  /// Answers everything at once: jobs that have started with `running`, the rest with `waiting`.
  void abort(Time now, const Status& running, const Status& waiting);

  void report(std::vector<DeviceStatus>& devices) const;

 private:
  using Jobs = std::list<Job>;

  /// What one pass over the waiting jobs knows of a device.
  struct Gate {
    bool busy = false;     ///< Some running job will give memory back.
    bool stalled = false;  ///< Some running job waits for an upload, which may be slow or dead.
    bool wanted = false;   ///< An upload or an earlier job waits for memory.

    bool closed() const { return wanted && !stalled; }
  };

  enum class Verdict : std::uint8_t { kWait, kStarted, kFailed, kPlaceAgain };

  static void occupy(const Job& job, std::vector<Gate>& gates);
  Status admit(Time now);
  StatusOr<Verdict> judge(Job& job, std::vector<Gate>& gates);
  Status check_limits(const Job& job) const;
  Status no_room_for(const Job& job) const;
  Jobs::iterator place_again(Jobs::iterator job);
  Status start_replica(const ValueRef& value, std::size_t device);
  Jobs::iterator end(Jobs& jobs, Jobs::iterator job, Time now);

  Fleet& fleet_;
  Replicas& replicas_;
  Allocator& allocator_;
  Jobs waiting_;
  Jobs running_;
  std::vector<std::pair<std::weak_ptr<Value>, std::size_t>> wanted_replicas_;  ///< With the device.
  bool compiling_ = false;
};

}  // namespace telemat
