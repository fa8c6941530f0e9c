#include <fcntl.h>
#include <malloc.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <map>

#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_backend.h"
#include "server/engine/engine.h"
#include "server/http/http_server.h"
#include "server/local/local_server.h"
#include "server/rpc/rpc_server.h"
#include "server/setup/flags.h"
#include "server/setup/logging.h"
#include "wire/tuning.h"

namespace telemat {
namespace {

using namespace std::chrono_literals;

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

/// The stop signals are blocked in every thread and taken with sigwait. A handler would not do:
/// NVRTC puts in its own while it compiles, and that one ends the process.
void block_stop_signals(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  const sigset_t signals = stop_signals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);  // NOLINT(concurrency-mt-unsafe)
}

/// It must run before the libraries' constructors, since OpenBLAS starts threads in its own.
[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kBeforeLibraries = block_stop_signals;

/// Read buffers are allocated by whichever thread is polling. With an arena for each thread, every
/// one would grow to hold the buffers of all the streams.
void share_malloc_arenas() {
#ifdef M_ARENA_MAX
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 2);
#endif
}

StatusOr<Devices> open_devices(const Flags& flags, std::string& note) {
  using Backend = DeviceChoice::Backend;
  if (flags.devices.backend != Backend::kCpu) {
    StatusOr<Devices> gpus = open_cuda_devices({flags.devices.ordinals, flags.device_memory,
                                                flags.kernel_cache, flags.limits.max_kernels});
    if (gpus.ok() || has_reason(gpus.status(), reason::kLimitExceeded)) return gpus;
    if (flags.devices.backend == Backend::kCuda) return in_context("no usable GPU", gpus.status());
    note = absl::StrCat("no usable GPU, so jobs run on the CPU: ", gpus.status().message());
    spdlog::warn("{}", note);
  }
  return open_cpu_devices(flags.devices.count, flags.device_memory);
}

void log_devices(const ServerStatus& status) {
  for (const DeviceStatus& device : status.devices) {
    spdlog::info("device {} ({}): {}, {} to use", device.index, device.backend, device.name,
                 format_bytes(device.memory_limit_bytes));
  }
  const auto unlike = [&](const DeviceStatus& device) {
    return device.name != status.devices[0].name;
  };
  if (std::ranges::any_of(status.devices, unlike)) {
    spdlog::warn(
        "the devices are of several models, so a result's last bits may depend on which one ran "
        "it");
  }
  std::map<std::string, std::size_t> relayed;
  for (const PeerLink& link : status.links) {
    if (!link.direct) ++relayed[link.note];
  }
  for (const auto& [note, count] : relayed) {
    spdlog::warn("{} of {} links go through host memory: {}", count, status.links.size(), note);
  }
}

/// Null if there is no socket. Only one that was asked for by its folder is worth stopping for,
/// since clients do without.
StatusOr<std::unique_ptr<local::LocalServer>> start_local_server(Engine& engine) {
  if (!engine.local_directory()) return nullptr;
  auto server = local::LocalServer::start(engine);
  if (server.ok()) {
    spdlog::info("serving shared memory on {}", (*server)->address());
  } else if (engine.local_directory()->empty()) {
    spdlog::warn("no shared memory: {}", std::string(server.status().message()));
    return nullptr;
  }
  return server;
}

/// Only a new process can use a GPU after a fault, and nothing of the old one can be trusted to
/// shut down.
[[noreturn]] void restart(char** argv) {
  spdlog::warn("restarting");
  std::error_code ignored;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", ignored);
  for (int descriptor = 3; descriptor < sysconf(_SC_OPEN_MAX) && descriptor < 65536; ++descriptor) {
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
  execv(std::filesystem::exists(self, ignored) ? self.c_str() : "/proc/self/exe", argv);
  spdlog::error("cannot restart: {}", std::generic_category().message(errno));
  std::_Exit(1);
}

Status serve(const Flags& flags, char** argv) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  std::vector<std::string> addresses;
  for (const Address& address : flags.listen) {
    RETURN_IF_ERROR(address.check(flags.allow_anonymous));
    addresses.push_back(address.to_string());
  }
  if (flags.http) RETURN_IF_ERROR(flags.http->check(flags.allow_anonymous));

  EngineOptions options{flags.limits,
                        {},
                        [](const Status& fault) {
                          spdlog::error("{}", std::string(fault.message()));
                          kill(getpid(), SIGTERM);
                        },
                        flags.peer_access,
                        flags.local_directory};
  ASSIGN_OR_RETURN(Devices devices, open_devices(flags, options.note));
  ASSIGN_OR_RETURN(const auto engine, Engine::open(std::move(devices), std::move(options)));
  spdlog::info("telemat {}, instance {}", version(), engine->instance());
  log_devices(engine->status());

  ASSIGN_OR_RETURN(auto local, start_local_server(*engine));
  ASSIGN_OR_RETURN(const auto rpc, rpc::RpcServer::start(*engine, addresses, flags.rpc_threads));
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    spdlog::info("serving gRPC on {}", Address{flags.listen[i].host, rpc->ports()[i]}.to_string());
  }
  std::unique_ptr<http::HttpServer> http;
  if (flags.http) {
    ASSIGN_OR_RETURN(http, http::HttpServer::start(*engine, flags.http->host, flags.http->port));
    spdlog::info("serving HTTP on {}", Address{flags.http->host, http->port()}.to_string());
  }
  spdlog::info("ready");

  const sigset_t signals = stop_signals();
  int signal = 0;
  sigwait(&signals, &signal);
  if (!engine->healthy()) {
    const Time soonest = Clock::now() + 500ms;  // A fault that recurs must not make a tight loop.
    rpc->drain(soonest);
    if (local) local->drain(soonest);
    std::this_thread::sleep_until(soonest);
    restart(argv);
  }
  spdlog::info("stopping: finishing the open calls");
  engine->stop_accepting();
  const Time deadline = Clock::now() + flags.drain_timeout;
  rpc->drain(deadline);
  if (local) local->drain(deadline);
  local.reset();
  return OkStatus();
}

}  // namespace
}  // namespace telemat

int main(int argc, char** argv) try {
  const auto parsed = telemat::parse_flags(argc, argv);
  if (const int* code = std::get_if<int>(&parsed)) return *code;
  const auto& flags = std::get<telemat::Flags>(parsed);
  telemat::wire::tune_process();
  telemat::share_malloc_arenas();
  telemat::start_logging(flags.json_logs, flags.log_level);
  if (const telemat::Status status = telemat::serve(flags, argv); !status.ok()) {
    spdlog::error("{}", std::string(status.message()));
    return 1;
  }
  spdlog::info("stopped");
  return 0;
} catch (const std::exception& failure) {
  spdlog::error("{}", failure.what());
  return 1;
}
