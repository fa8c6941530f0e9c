#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "server/device/device.h"

namespace telemat::testing {

/// Any thread may change them, at any time.
struct Ailments {
  std::atomic<bool> faulted = false;  ///< Calls fail with DEVICE_FAULT.
  std::atomic<bool> hung = false;     ///< No event is reached, and `drain` does not return.
  std::atomic<bool> blocked = false;  ///< Calls do not return.
};

/// Passes everything on to `device`, except as `ailments` say, which must outlive it. Its status
/// names `backend`.
std::unique_ptr<Device> with_ailments(std::unique_ptr<Device> device, const Ailments& ailments,
                                      std::string backend);

}  // namespace telemat::testing
