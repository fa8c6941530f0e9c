#include "server/process/events.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

namespace telemat {
namespace {

sigset_t awaited_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

/// A handler would not do: NVRTC puts in its own while it compiles, and that one ends the process.
void block_signals(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  const sigset_t signals = awaited_signals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);  // NOLINT(concurrency-mt-unsafe)
}

/// It must run before the libraries' constructors, since OpenBLAS starts threads in its own.
[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kBeforeLibraries = block_signals;

}  // namespace

Events::Events() : bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  const sigset_t signals = awaited_signals();
  signals_ = local::Descriptor(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!bell_.valid() || !signals_.valid()) {
    throw std::system_error(errno, std::generic_category(), "cannot wait for signals");
  }
}

void Events::unblock_signals() {
  const sigset_t signals = awaited_signals();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

void Events::ring() const { eventfd_write(bell_.get(), 1); }

Events::Kind Events::wait(Time deadline) const {
  using std::chrono::milliseconds;
  while (true) {
    if (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof signal) > 0) {
      return signal.ssi_signo == SIGHUP ? Kind::kReload : Kind::kStop;
    }
    if (eventfd_t rings = 0; eventfd_read(bell_.get(), &rings) == 0) return Kind::kBell;
    const Time now = Clock::now();
    if (now >= deadline) return Kind::kTimeout;
    const Duration nap = std::min<Duration>(deadline - now, std::chrono::hours{1});
    std::array<pollfd, 2> watched{{{signals_.get(), POLLIN, 0}, {bell_.get(), POLLIN, 0}}};
    poll(watched.data(), watched.size(),
         static_cast<int>(std::chrono::ceil<milliseconds>(nap).count()));
  }
}

bool Events::sleep_until(Time deadline) const {
  while (true) {
    const Kind kind = wait(deadline);
    if (kind == Kind::kStop || kind == Kind::kTimeout) return kind == Kind::kTimeout;
  }
}

}  // namespace telemat
