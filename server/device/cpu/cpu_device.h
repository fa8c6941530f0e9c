#pragma once

#include <cstddef>
#include <optional>

#include "server/device/device.h"

namespace telemat {

/// `count` devices on this machine's processors, with a thread for each stream. By default they
/// share half of the memory.
Devices open_cpu_devices(std::size_t count, std::optional<std::size_t> memory_bytes_each);

}  // namespace telemat
