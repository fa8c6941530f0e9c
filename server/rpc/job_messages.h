// A job's request and answer, as Execute, Pipeline and JobService all carry them.
#pragma once

#include <memory>

#include "server/engine/jobs.h"
#include "telemat/v1/compute_service.pb.h"

namespace telemat::rpc {

/// Fills the order's program, refusal and releases. `status` is any fault found in the request so
/// far.
void decode_job(const std::shared_ptr<const v1::ExecuteRequest>& request, Status status,
                const Limits& limits, JobOrder& order);

/// A bad timeout becomes the order's refusal.
void decode_deadline(const google::protobuf::Duration& timeout, Time start, JobOrder& order);

void encode_item(const JobResult::Item& item, v1::Result& out);
void encode_result(const JobResult& result, v1::ExecuteResponse& response);

/// Whether its reply is better sent by the thread that found it done than after a wake-up.
bool is_light(const JobResult& result);

}  // namespace telemat::rpc
