// A job's request and answer, as Execute and Pipeline both carry them.
#pragma once

#include <memory>

#include "server/engine/jobs.h"
#include "telemat/v1/compute_service.pb.h"

namespace telemat::rpc {

/// Fills all but the order's completion. `status` is any fault found in the request so far.
void decode_job(const std::shared_ptr<const v1::ExecuteRequest>& request, Status status,
                const Limits& limits, JobOrder& order);

void encode_result(const JobResult& result, v1::ExecuteResponse& response);

/// Whether its reply is better sent by the thread that found it done than after a wake-up.
bool is_light(const JobResult& result);

}  // namespace telemat::rpc
