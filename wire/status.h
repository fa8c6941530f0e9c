#pragma once

#include "telemat/status.h"
#include "telemat/v1/status_service.pb.h"

namespace telemat::wire {

void encode(const ServerStatus& from, v1::ServerStatus& to);
ServerStatus decode(const v1::ServerStatus& from, const std::string& instance);

}  // namespace telemat::wire
