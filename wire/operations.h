// A node's operation, to and from its message.
#pragma once

#include "core/error.h"
#include "core/operations.h"
#include "telemat/v1/program.pb.h"

namespace telemat::wire {

void encode(const Operation& operation, v1::Node& out);

/// The message must have passed check_known.
StatusOr<Operation> decode(const v1::Node& node);

}  // namespace telemat::wire
