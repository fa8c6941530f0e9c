// The server's command line, and the environment variables that stand in for it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/engine/limits.h"
#include "server/setup/address.h"
#include "server/setup/security.h"

namespace telemat {

struct DeviceChoice {
  enum class Backend : std::uint8_t { kAuto, kCuda, kCpu };
  Backend backend = Backend::kAuto;
  std::vector<int> ordinals{};  ///< For CUDA; empty means all.
  std::size_t count = 1;        ///< For the CPU.
};

struct Flags {
  std::vector<Address> listen;
  std::optional<Address> http;
  std::optional<std::string> local_directory = "";  ///< As in EngineOptions.
  DeviceChoice devices;
  std::optional<std::size_t> device_memory;
  std::optional<std::size_t> spill_memory;  ///< Its default depends on the devices.
  std::optional<std::filesystem::path> data_dir;
  bool peer_access = true;
  SecurityFlags security{};
  Duration drain_timeout = std::chrono::seconds{8};
  bool json_logs = false;
  std::string log_level = "info";
  std::optional<std::filesystem::path> kernel_cache;
  unsigned rpc_threads = 1;
  Limits limits;
};

/// The flags, or the exit code once help or an error has been printed.
std::variant<Flags, int> parse_flags(int argc, const char* const* argv);

}  // namespace telemat
