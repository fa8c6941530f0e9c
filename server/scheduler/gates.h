#pragma once

#include <list>

#include "server/scheduler/allocator.h"
#include "server/scheduler/job.h"

namespace telemat {

/// Keeps one pass over the waiting jobs fair: none may take memory that an upload or an earlier job
/// is waiting for.
class Gates {
 public:
  Gates(const Fleet& fleet, const Allocator& allocator, const std::list<Job>& running);

  bool lets_pass(const Job& job) const;
  void started(const Job& job);
  void waits(const Job& job);

  bool is_wanted(std::size_t device) const { return gates_[device].wanted_bytes > 0; }

 private:
  struct Gate {
    std::size_t wanted_bytes = 0;
    bool pinned_wanted = false;
    /// A running job waits for an upload, which may be slow or dead. Its memory may not come back
    /// soon, so nobody need wait in line for it.
    bool stalled = false;
  };

  std::vector<Gate> gates_;  ///< By device.
};

}  // namespace telemat
