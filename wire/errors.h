// Errors, to and from their message.
#pragma once

#include "core/error.h"
#include "telemat/v1/error.pb.h"

namespace telemat::wire {

/// `status` is not OK. A very long message is cut short.
void encode(const Status& status, const std::string& instance, v1::Error& out);

/// Never OK.
Status decode(const v1::Error& details);

}  // namespace telemat::wire
