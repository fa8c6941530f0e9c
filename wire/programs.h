// Programs, job reports and explanations, to and from their messages.
#pragma once

#include <memory>

#include "core/error.h"
#include "core/program.h"
#include "telemat/v1/compute_service.pb.h"

namespace telemat::wire {

void encode(const Program& program, v1::Program& out);
void encode(const JobReport& report, v1::JobReport& out);
void encode(const Explanation& explanation, v1::Explanation& out);

/// Inline operands refer to `program`, which `owner` must keep alive.
StatusOr<Program> decode(const v1::Program& program, const std::shared_ptr<const void>& owner);
/// Only the first `most` outputs, which can be read even if the rest cannot.
std::vector<Output> decode_outputs(const v1::Program& program, std::size_t most = SIZE_MAX);
JobReport decode(const v1::JobReport& report);
Explanation decode(const v1::Explanation& explanation);

/// Refuses a message that has, at any depth, a field or an enum value that this build lacks.
Status check_known(const google::protobuf::Message& message);

}  // namespace telemat::wire
