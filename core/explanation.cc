#include "telemat/explanation.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/error.h"

namespace telemat {

std::string to_string(const Explanation& explanation) {
  std::string text = absl::StrCat("placed on device ", explanation.device, "\n");
  if (!explanation.kernels.empty()) {
    absl::StrAppendFormat(&text, "%6s %8s %10s  %-12s %-28s %s\n", "device", "launches", "model ms",
                          "kernel", "over", "operations");
  }
  for (const PlannedKernel& kernel : explanation.kernels) {
    absl::StrAppendFormat(&text, "%6d %8d %10.3f  %-12s %-28s %s\n", kernel.device, kernel.launches,
                          1e3 * kernel.estimated_seconds, kernel.method, to_string(kernel.space),
                          absl::StrJoin(kernel.operations, ", "));
  }
  if (explanation.unlisted_launches > 0) {
    absl::StrAppend(&text, "and ", explanation.unlisted_launches, " more launches\n");
  }
  for (const PlannedDevice& device : explanation.devices) {
    absl::StrAppendFormat(&text, "device %d: peak memory %s, of which %s is kept; %s for %s\n",
                          device.device, format_bytes(device.peak_bytes),
                          format_bytes(device.kept_bytes),
                          device.peak_bytes > device.room_bytes ? "room only" : "room",
                          format_bytes(device.room_bytes));
  }
  if (explanation.peer_bytes > 0) {
    absl::StrAppend(&text, "copied between devices: ", format_bytes(explanation.peer_bytes), "\n");
  }
  return text;
}

}  // namespace telemat
