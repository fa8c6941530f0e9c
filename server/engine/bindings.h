// Ties a job to the store: the ids and names that it reads and writes. All of these need a turn.
#pragma once

#include <span>

#include "server/engine/job_record.h"
#include "server/engine/state.h"

namespace telemat {

/// The types of the job's inputs. It reads all the names now, and so sees one snapshot.
StatusOr<std::vector<ValueType>> look_up_inputs(EngineState& state, JobRecord& job);

/// Takes hold of the leased inputs, and promises the leased outputs.
Status link_slots(EngineState& state, JobRecord& job);

/// The ids that a refused job would have written hold its error, for the jobs sent after it.
void fail_outputs(EngineState& state, const Tenant& tenant, std::span<const Output> outputs,
                  const Status& status);

/// Lets downloads start on an output that is still being written.
void show_output(EngineState& state, const JobRecord& job, std::size_t output,
                 const ValueRef& value);

/// Writes all the job's ids and names, or none.
StatusOr<JobResult> commit(EngineState& state, const JobRecord& job, JobOutcome outcome);

}  // namespace telemat
