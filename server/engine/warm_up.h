#pragma once

#include "server/device/device.h"

namespace telemat {

/// Has `device` start preparing the kernels that most first jobs need. It does not wait.
void warm_up(Device& device);

}  // namespace telemat
