#pragma once

#include "telemat/status.h"
#include "telemat/v1/status_service.pb.h"

namespace telemat::wire {

void encode(const ServerStatus& status, v1::GetStatusResponse& out);
ServerStatus decode(const v1::GetStatusResponse& response);

}  // namespace telemat::wire
