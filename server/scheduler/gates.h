#pragma once

#include <list>
#include <map>

#include "server/scheduler/allocator.h"
#include "server/scheduler/job.h"

namespace telemat {

/// Keeps one pass over the waiting jobs fair: none may take memory, or its tenant's quota, that an
/// upload or an earlier job is waiting for.
///
/// A running job that waits for an upload is stalled. The upload may be slow or dead, so whatever
/// needs that job's memory closes the gate only to jobs that would stall too.
class Gates {
 public:
  Gates(const Fleet& fleet, const Allocator& allocator, const std::list<Job>& running);

  /// For a job whose inputs are still arriving.
  bool lets_stall(const Job& job) const;
  /// Whether the job's quota is free now, and may be taken.
  bool quota_lets_pass(const Job& job) const;
  bool lets_pass(const Job& job) const;

  /// Whether `needs`, by device, would have room but for the results of running jobs, which may
  /// replace other tensors or be released at once. Stalled jobs' results count as tensors.
  bool fits_but_for_results(const std::vector<std::size_t>& needs) const;

  void started(const Job& job);
  /// For memory that running jobs hold, pinned or on its devices.
  void waits(const Job& job);
  /// It closes no gate to other tenants.
  void waits_for_quota(const Job& job);
  /// For tensors to move, after which it needs `needs`, by device.
  void waits_for_spills(const Job& job, const std::vector<std::size_t>& needs);

  bool is_wanted(std::size_t device) const { return gates_[device].wanted_bytes > 0; }
  std::size_t stalled_bytes(std::size_t device) const { return gates_[device].stalled_bytes; }

  /// Whether an earlier job waits for its turn to spill there.
  bool is_turn_wanted(std::size_t device) const { return gates_[device].turn_wanted; }
  void wants_turn(std::size_t device) { gates_[device].turn_wanted = true; }

 private:
  struct Gate {
    /// `room_bytes` is what will be free once the running jobs have gone.
    bool is_stuck(std::size_t bytes, std::size_t room_bytes) const {
      return stalled_bytes > 0 && bytes + stalled_bytes > room_bytes;
    }

    std::size_t wanted_bytes = 0;
    std::size_t stalled_bytes = 0;  ///< What stalled jobs will give back.
    bool closed_to_stalls = false;
  };
  struct DeviceGate : Gate {
    std::size_t result_bytes = 0;  ///< What the jobs that are not stalled will keep.
    bool pinned_wanted = false;
    bool pinned_stalled = false;
    bool turn_wanted = false;
  };

  Gate gate_of(const Account& account) const;

  const Fleet& fleet_;
  std::vector<DeviceGate> gates_;          ///< By device.
  std::map<const Account*, Gate> quotas_;  ///< Without their uploads.
};

}  // namespace telemat
