// A job's description and its timeout, to and from their messages.
#pragma once

#include <optional>

#include "core/clock.h"
#include "core/error.h"
#include "telemat/job.h"
#include "telemat/v1/job_service.pb.h"

namespace telemat::wire {

/// It leaves the error's `instance` empty.
void encode(const JobInfo& info, v1::JobInfo& out);
JobInfo decode(const v1::JobInfo& info);

/// Refuses one that is negative or malformed. One of over ten years is cut to that.
StatusOr<Duration> decode_timeout(const google::protobuf::Duration& timeout);

}  // namespace telemat::wire
