// The whole server, with telemat-server's flags, on devices that fail when told to by a signal:
//
//   SIGUSR1      a fault: a real illegal access on a GPU, and a reported one on the CPU
//   SIGUSR2      queued work seems never to finish
//   SIGRTMIN     calls to a device never return
//   SIGRTMIN+1   undoes the last two
//
// Each is logged as "mishap: ..." once it is in force. If FAULTY_GPU_FILE is set, the CPU passes
// for a GPU, which can be opened only while that file exists.
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_backend.h"
#include "server/process/process.h"
#include "tests/faulty/ailing_device.h"
#include "tests/faulty/illegal_access.h"

namespace telemat::testing {
namespace {

sigset_t mishap_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGUSR1, SIGUSR2, SIGRTMIN, SIGRTMIN + 1}) sigaddset(&signals, signal);
  return signals;
}

void block_mishap_signals(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  const sigset_t signals = mishap_signals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);  // NOLINT(concurrency-mt-unsafe)
}

/// It must run before any library starts a thread.
[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kBlockFirst = block_mishap_signals;

class Mishaps {
 public:
  StatusOr<Devices> open_devices(const Flags& flags) {
    using Backend = DeviceChoice::Backend;
    const char* stand_in = std::getenv("FAULTY_GPU_FILE");  // NOLINT(concurrency-mt-unsafe)
    StatusOr<Devices> devices = absl::UnavailableError("the GPU is unwell");
    if (flags.devices.backend != Backend::kCpu) {
      if (stand_in == nullptr) {
        devices = open_cuda_devices({flags.devices.ordinals, flags.device_memory,
                                     flags.kernel_cache, flags.limits.max_kernels});
      } else if (std::filesystem::exists(stand_in)) {
        devices = open_cpu_devices(1, flags.device_memory);
      }
      if (!devices.ok() && flags.devices.backend == Backend::kCuda) return devices;
    }
    const bool gpu = devices.ok();
    if (!gpu) devices = open_cpu_devices(flags.devices.count, flags.device_memory);
    for (auto& device : *devices) {
      device = with_ailments(std::move(device), ailments_, gpu ? "cuda" : "cpu");
    }
    std::optional<int> ordinal;
    if (gpu && stand_in == nullptr) {
      ordinal = flags.devices.ordinals.empty() ? 0 : flags.devices.ordinals[0];
    }
    thread_ = std::jthread([this, ordinal](const std::stop_token& stop) { run(stop, ordinal); });
    return devices;
  }

 private:
  void run(const std::stop_token& stop, std::optional<int> ordinal) {
    StatusOr<std::function<Status()>> fault = std::function<Status()>([this] {
      ailments_.faulted = true;
      return absl::AbortedError("simulated");
    });
    if (ordinal) fault = prepare_illegal_access(*ordinal);
    const sigset_t signals = mishap_signals();
    const timespec nap{.tv_sec = 0, .tv_nsec = 50'000'000};
    while (!stop.stop_requested()) {
      const int signal = sigtimedwait(&signals, nullptr, &nap);
      if (signal == SIGUSR1) {
        const Status outcome = fault.ok() ? (*fault)() : in_context("none", fault.status());
        spdlog::warn("mishap: fault: {}", std::string(outcome.message()));
      } else if (signal == SIGUSR2) {
        ailments_.hung = true;
        spdlog::warn("mishap: hang");
      } else if (signal == SIGRTMIN) {
        ailments_.blocked = true;
        spdlog::warn("mishap: block");
      } else if (signal > 0) {
        for (std::atomic<bool>* ailment : {&ailments_.hung, &ailments_.blocked}) {
          *ailment = false;
          ailment->notify_all();
        }
        spdlog::warn("mishap: cure");
      }
    }
  }

  Ailments ailments_;
  std::jthread thread_;
};

}  // namespace
}  // namespace telemat::testing

int main(int argc, char** argv) {
  telemat::testing::Mishaps mishaps;
  return telemat::run_server(argc, argv, [&](const telemat::Flags& flags, std::string& /*note*/) {
    return mishaps.open_devices(flags);
  });
}
