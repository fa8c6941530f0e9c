// The baseline for transfers: plain sockets on loopback, from one buffer to another.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include "bench/measure.h"

namespace telemat::bench {
namespace {

constexpr std::size_t kConnections = 8;
constexpr std::size_t kShare = kTransferBytes / kConnections;

template <class T>
T checked(T result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "raw TCP");
  return result;
}

struct Connection {
  Connection() {
    const int listener = checked(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    checked(bind(listener, generic, size));
    checked(listen(listener, 1));
    checked(getsockname(listener, generic, &size));
    checked(connect(sender, generic, size));
    receiver = checked(accept(listener, nullptr, nullptr));
    close(listener);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    close(sender);
    close(receiver);
  }

  int sender = checked(socket(AF_INET, SOCK_STREAM, 0));
  int receiver = -1;
};

template <class Move>
void move_share(std::size_t block, Move move) {
  for (std::size_t done = 0; done < kShare;) {
    done += checked(move(done, std::min(block, kShare - done)));
  }
}

}  // namespace

void run_raw_tcp(Bench& bench) {
  const std::vector<float> sent = random_values<float>(kTransferBytes / sizeof(float), 5);
  std::vector<float> received(sent.size());
  const std::array<Connection, kConnections> connections;
  const auto transfer = [&](std::size_t block) {
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < kConnections; ++i) {
      const char* from = reinterpret_cast<const char*>(sent.data()) + i * kShare;
      char* to = reinterpret_cast<char*>(received.data()) + i * kShare;
      const Connection* ends = &connections.at(i);
      threads.emplace_back([=] {
        move_share(block, [=](auto at, auto size) { return write(ends->sender, from + at, size); });
      });
      threads.emplace_back([=] {
        move_share(block, [=](auto at, auto size) { return read(ends->receiver, to + at, size); });
      });
    }
  };
  for (const std::size_t kib : {256, 1024, 4096}) {
    const double seconds = median_of(5, [&] { return wall_seconds([&] { transfer(kib << 10); }); });
    require(received == sent, "raw TCP");
    report(bench, "blocks of " + std::to_string(kib) + " KiB", kTransferBytes, seconds);
  }
}

}  // namespace telemat::bench
