#pragma once

#include <string>

#include "telemat/status.h"

namespace telemat {

/// One GPU's live readings. NVML comes with the driver, and is loaded if it is there. Thread-safe.
class Nvml {
 public:
  explicit Nvml(const std::string& uuid);
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  /// Fills in what can be read, and leaves the rest.
  void read(DeviceStatus& status) const;

 private:
  template <class... Arguments>
  bool call(const char* function, Arguments... arguments) const;

  void* library_ = nullptr;
  bool started_ = false;
  void* device_ = nullptr;
};

}  // namespace telemat
