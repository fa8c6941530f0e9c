// Ties a job to the store: the ids and names that it reads and writes. All of these need a turn.
#pragma once

#include <span>

#include "server/engine/job_record.h"
#include "server/engine/state.h"

namespace telemat {

/// The types of the job's inputs. It reads all the names now, and so sees one snapshot, if the
/// durable ones that lack a value are asked for in this turn too.
StatusOr<std::vector<ValueType>> look_up_inputs(EngineState& state, JobRecord& job);

/// The last step of acceptance, which needs the job's recipe. It checks that the job's names could
/// be written now. Unless the job only explains, it then takes hold of the leased inputs, promises
/// the leased outputs and reserves disk quota.
Status link_to_store(EngineState& state, JobRecord& job);

/// Gives back the disk quota of a job that ends without a commit. It is harmless for any other.
void release_disk(EngineState& state, JobRecord& job);

/// The ids that a refused job would have written hold its error, for the jobs sent after it.
void fail_outputs(EngineState& state, const Tenant& tenant, std::span<const Output> outputs,
                  const Status& status);

/// Lets downloads start on an output that is still being written.
void show_output(EngineState& state, const JobRecord& job, std::size_t output,
                 const ValueRef& value);

/// Writes all the job's ids and names, or none. The scheduler may call it. `done` runs within a
/// turn: at once, unless the disk must be waited for. From this call on, a cancel is too late.
void commit(EngineState& state, const RecordRef& job, JobOutcome outcome,
            Completion<JobResult> done);

}  // namespace telemat
