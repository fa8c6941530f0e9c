// Shares the devices' streams among the jobs that hold their memory.
#pragma once

#include <list>

#include "server/scheduler/job.h"

namespace telemat {

/// Gives each lane of a job that is about to start its compute stream.
void choose_streams(Job& job, const std::list<Job>& running);

/// Queues steps from each job in turn, until each device has about a slice of work ahead of it. A
/// job may take more than it has reserved if `memory_to_spare`. An error means that a device is
/// lost.
Status dispatch(std::list<Job>& running, std::size_t devices, bool memory_to_spare, Time now);

}  // namespace telemat
