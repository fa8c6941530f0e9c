#include "server/process/process.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "server/process/events.h"
#include "server/process/health_command.h"
#include "server/process/supervisor.h"
#include "server/setup/logging.h"
#include "server/setup/token_command.h"
#include "wire/tuning.h"

namespace telemat {
namespace {

/// Read buffers are allocated by whichever thread is polling. With an arena for each thread, every
/// one would grow to hold the buffers of all the streams.
void share_malloc_arenas() {
#ifdef M_ARENA_MAX
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 2);
#endif
}

/// The usual soft limit is 1,024, which as many clients would use up.
void allow_many_descriptors() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

}  // namespace

int run_server(int argc, char** argv, const OpenDevices& open_devices) try {
  // A write that passes the limit on a file's size then fails, as on a full disk.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  if (argc > 1 && std::string_view(argv[1]) == "token") {
    Events::unblock_signals();
    return token_command(argc, argv);
  }
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (argc > 1 && std::string_view(argv[1]) == "health") {
    Events::unblock_signals();
    return health_command(argc, argv);
  }
  const auto parsed = parse_flags(argc, argv);
  if (const int* code = std::get_if<int>(&parsed)) return *code;
  const auto& flags = std::get<Flags>(parsed);
  wire::tune_process();
  share_malloc_arenas();
  allow_many_descriptors();
  start_logging(flags.json_logs, flags.log_level);
  if (const Status status = supervise(flags, argv, open_devices); !status.ok()) {
    spdlog::error("{}", std::string(status.message()));
    return 1;
  }
  spdlog::info("stopped");
  return 0;
} catch (const std::exception& failure) {
  spdlog::error("{}", failure.what());
  return 1;
}

}  // namespace telemat
