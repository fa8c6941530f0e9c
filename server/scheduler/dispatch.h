// Shares the devices' streams among the jobs that hold their memory.
#pragma once

#include <list>
#include <vector>

#include "server/scheduler/job.h"

namespace telemat {

/// On each device the next launch goes to the tenant that has had least for its weight, and there
/// to the highest priority. Connections take turns of about a slice. A connection's jobs go in
/// order, and each turn puts a job back by one place: a queue flows evenly, and a long job shares.
class Dispatcher {
 public:
  Dispatcher();
  ~Dispatcher();

  /// Gives each lane of a job that is about to start its compute stream and its place in line.
  static void enrol(Job& job, const std::list<Job>& running);

  /// Queues steps until each device has about a slice of work ahead of it. A job may take more than
  /// it has reserved if `memory_to_spare`. An error means that a device is lost.
  Status run(std::list<Job>& running, std::size_t devices, bool memory_to_spare, Time now);

 private:
  class Desk;

  std::vector<Desk> desks_;  ///< By device, and kept only for their memory.
  std::uint64_t turns_ = 0;
};

}  // namespace telemat
