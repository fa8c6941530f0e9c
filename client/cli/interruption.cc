#include "client/cli/interruption.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>

namespace telemat::cli {

Interruption::Interruption() : bell_(eventfd(0, EFD_CLOEXEC)) {
  sigemptyset(&signals_);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
      sigaddset(&signals_, number);
    }
  }
  if (bell_ >= 0) arrivals_ = signalfd(-1, &signals_, SFD_CLOEXEC | SFD_NONBLOCK);
  if (arrivals_ >= 0) pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
}

Interruption::~Interruption() {
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  if (watcher_.joinable()) {
    eventfd_write(bell_, 1);
    watcher_.join();
  }
  if (arrivals_ >= 0) close(arrivals_);
  if (bell_ >= 0) close(bell_);
}

void Interruption::watch(const Client& client) {
  if (arrivals_ < 0) return;
  watcher_ = std::thread([this, client] {
    std::array<pollfd, 2> watched{{{arrivals_, POLLIN, 0}, {bell_, POLLIN, 0}}};
    while (poll(watched.data(), watched.size(), -1) < 0) {
    }
    signalfd_siginfo arrival{};
    if (watched[0].revents == 0 || read(arrivals_, &arrival, sizeof(arrival)) <= 0) return;
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
    client.close();
    std::raise(static_cast<int>(arrival.ssi_signo));
  });
}

}  // namespace telemat::cli
