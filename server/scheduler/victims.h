// Chooses the tensors that go to host memory.
#pragma once

#include <optional>
#include <vector>

#include "server/scheduler/fleet.h"
#include "server/scheduler/value.h"

namespace telemat {

/// Values whose going gives each device `needs` of room, by device, and which the host store can
/// take. Idle ones go first, least recently used first, and none goes needlessly. Empty if there is
/// room already, and nothing if there is no such set. The last is the most costly to lose.
std::optional<std::vector<Value*>> choose_victims(const Fleet& fleet,
                                                  const std::vector<std::size_t>& needs);

}  // namespace telemat
