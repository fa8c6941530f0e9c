#include "server/scheduler/fleet.h"

#include <algorithm>

#include "server/scheduler/value.h"

namespace telemat {

void Fleet::enlist(Value& value) {
  if (host.enabled() && value.size_bytes() > 0) value.enlist(recency);
}

std::string Fleet::spill_note() const {
  if (!host.enabled()) return "";
  return absl::StrCat(", and spilling cannot make room, with ",
                      format_bytes(host.budget().used_bytes()), " of ",
                      format_bytes(host.budget().capacity_bytes()), " used (--spill-memory)");
}

std::vector<std::size_t> Fleet::rooms() const {
  std::vector<std::size_t> bytes(devices.size());
  std::ranges::transform(devices, bytes.begin(), &DeviceState::room_bytes);
  return bytes;
}

Status Fleet::check_device(std::optional<std::uint32_t> index) const {
  if (!index || *index < devices.size()) return OkStatus();
  return error(reason::kBadDevice, "there is no device ", *index, ": this server has ",
               devices.size(), ", numbered from 0");
}

Status Fleet::no_room(const std::string& what, std::size_t size_bytes, std::size_t device) const {
  const std::size_t capacity = devices[device].memory.capacity_bytes();
  return error(
      reason::kOutOfMemory, what, " needs ", format_bytes(size_bytes), " on device ", device,
      ", which has ", format_bytes(devices[device].room_bytes()), " free of ",
      format_bytes(capacity), size_bytes > capacity ? "" : spill_note(),
      size_bytes > capacity ? "; work in smaller parts" : "; release or delete some tensors",
      devices.size() > 1 ? ", or shard large operands" : "");
}

}  // namespace telemat
