#include "server/device/cuda/nvml.h"

#include <dlfcn.h>

#include <array>

namespace telemat {
namespace {

// The toolkit has no NVML header, so these repeat the few parts of its interface that we use.
struct Utilization {
  unsigned gpu;
  unsigned memory;
};
constexpr int kDieSensor = 0;
constexpr int kCorrected = 0;
constexpr int kUncorrected = 1;
constexpr int kSinceDriverLoad = 0;

}  // namespace

template <class... Arguments>
bool Nvml::call(const char* function, Arguments... arguments) const {
  void* symbol = library_ == nullptr ? nullptr : dlsym(library_, function);
  return symbol != nullptr && reinterpret_cast<int (*)(Arguments...)>(symbol)(arguments...) == 0;
}

// The library stays mapped, since threads of its own may outlive nvmlShutdown.
Nvml::Nvml(const std::string& uuid)
    : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE)),
      started_(call("nvmlInit_v2")) {
  // NVML numbers the GPUs differently from CUDA.
  if (started_ && !call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device_)) device_ = nullptr;
}

Nvml::~Nvml() {
  if (started_) call("nvmlShutdown");
  if (library_ != nullptr) dlclose(library_);
}

void Nvml::read(DeviceStatus& status) const {
  if (std::array<char, 80> text{};
      started_ && call("nvmlSystemGetDriverVersion", text.data(), unsigned{text.size()})) {
    status.driver_version = text.data();
  }
  if (device_ == nullptr) return;
  if (Utilization busy{}; call("nvmlDeviceGetUtilizationRates", device_, &busy)) {
    status.utilization_percent = busy.gpu;
  }
  unsigned value = 0;
  if (call("nvmlDeviceGetTemperature", device_, kDieSensor, &value)) {
    status.temperature_celsius = value;
  }
  if (call("nvmlDeviceGetPowerUsage", device_, &value)) status.power_watts = value / 1000.0;
  if (call("nvmlDeviceGetEnforcedPowerLimit", device_, &value)) {
    status.power_limit_watts = value / 1000.0;
  }
  unsigned long long errors = 0;
  if (call("nvmlDeviceGetTotalEccErrors", device_, kCorrected, kSinceDriverLoad, &errors)) {
    status.ecc_corrected_errors = errors;
  }
  if (call("nvmlDeviceGetTotalEccErrors", device_, kUncorrected, kSinceDriverLoad, &errors)) {
    status.ecc_uncorrected_errors = errors;
  }
}

}  // namespace telemat
