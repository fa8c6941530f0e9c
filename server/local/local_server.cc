#include "server/local/local_server.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <map>
#include <thread>

#include "server/local/connection.h"
#include "server/local/listener.h"
#include "wire/tuning.h"

namespace telemat::local {
namespace {

using namespace std::chrono_literals;

// The keys of epoll's events. Clients are numbered from here on.
constexpr std::uint64_t kBellKey = 0;
constexpr std::uint64_t kListenerKey = 1;

/// With no descriptor to spare, the listener would stay readable and the thread would spin.
constexpr Duration kListenerRest = 100ms;
constexpr int kAcceptsPerTurn = 16;

class SocketThread final : public LocalServer {
 public:
  explicit SocketThread(Engine& engine) : engine_(engine), mapper_(engine) {}
  SocketThread(const SocketThread&) = delete;
  SocketThread& operator=(const SocketThread&) = delete;

  ~SocketThread() override {
    if (!thread_.joinable()) return;
    thread_.request_stop();
    wake(kBellKey);
  }

  Status start(const std::string& directory) {
    RETURN_IF_ERROR(listener_.open(directory, "telemat-" + engine_.instance()));
    if (!control(EPOLL_CTL_ADD, bell_.get(), kBellKey, EPOLLIN) ||
        !control(EPOLL_CTL_ADD, listener_.socket(), kListenerKey, EPOLLIN)) {
      return absl::UnavailableError("cannot watch the local socket: " + last_failure());
    }
    revocations_ = engine_.access().watch([this] { wake_everyone(); });
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
    return OkStatus();
  }

  const std::string& address() const override { return listener_.address(); }

  void drain(Time deadline) override {
    listener_.remove_file();
    const auto idle = [&] {
      const std::scoped_lock lock(clients_mutex_);
      return std::ranges::all_of(clients_,
                                 [](const auto& each) { return each.second.connection->idle(); });
    };
    while (!idle() && Clock::now() < deadline) std::this_thread::sleep_for(1ms);
  }

 private:
  struct Client {
    std::unique_ptr<Connection> connection;
    std::uint32_t events = EPOLLIN | EPOLLRDHUP;
    Time deadline = Time::max();
  };

  bool control(int operation, int descriptor, std::uint64_t key, std::uint32_t events) {
    epoll_event event{.events = events, .data = {.u64 = key}};
    return epoll_ctl(epoll_.get(), operation, descriptor, &event) == 0;
  }

  /// Any thread may call it.
  void wake(std::uint64_t key) {
    const std::scoped_lock lock(woken_mutex_);
    if (woken_.empty()) eventfd_write(bell_.get(), 1);
    woken_.push_back(key);
  }

  void wake_everyone() {
    const std::scoped_lock lock(clients_mutex_);
    for (const auto& [key, client] : clients_) wake(key);
  }

  std::vector<std::uint64_t> take_woken() {
    const std::scoped_lock lock(woken_mutex_);
    eventfd_t rings = 0;
    eventfd_read(bell_.get(), &rings);
    return std::exchange(woken_, {});
  }

  void run(const std::stop_token& stop) {
    std::array<epoll_event, 64> events{};
    // A client's next request often follows its last at once, and a wake-up would delay it.
    Time poll_until;
    while (!stop.stop_requested()) {
      const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                                   Clock::now() < poll_until ? 0 : milliseconds_to_wait());
      for (int i = 0; i < count; ++i) handle(events[i].data.u64, events[i].events);
      const Time now = Clock::now();
      if (count > 0) poll_until = now + wire::polling_time();
      if (now >= next_deadline_) expire(now);
    }
  }

  int milliseconds_to_wait() const {
    if (next_deadline_ == Time::max()) return -1;
    const Duration left = std::clamp<Duration>(next_deadline_ - Clock::now(), 0s, 1h);
    return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
  }

  void handle(std::uint64_t key, std::uint32_t events) {
    if (key == kBellKey) {
      for (const std::uint64_t woken : take_woken()) serve(woken);
    } else if (key == kListenerKey) {
      accept_some();
    } else if ((events & (EPOLLHUP | EPOLLRDHUP | EPOLLERR)) != 0) {
      drop(key);
    } else {
      serve(key);
    }
  }

  void accept_some() {
    for (int count = 0; count < kAcceptsPerTurn; ++count) {
      const int socket =
          accept4(listener_.socket(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (socket < 0) {
        if (errno == EAGAIN) return;
        control(EPOLL_CTL_MOD, listener_.socket(), kListenerKey, 0);
        listen_again_ = Clock::now() + kListenerRest;
        next_deadline_ = std::min(next_deadline_, listen_again_);
        return;
      }
      add(Descriptor(socket));
    }
  }

  void add(Descriptor socket) {
    const std::uint64_t key = ++last_key_;
    Client client{std::make_unique<Connection>(engine_, mapper_, seats_, key, std::move(socket),
                                               [this, key] { wake(key); })};
    if (clients_.size() >= seats_.limit() && !evict_stranger()) {
      return client.connection->dismiss(too_many_connections(seats_));
    }
    if (!control(EPOLL_CTL_ADD, client.connection->socket(), key, client.events)) return;
    {
      const std::scoped_lock lock(clients_mutex_);
      clients_.emplace(key, std::move(client));
    }
    serve(key);
  }

  /// Any user can connect and say nothing, which must not keep the tenants out.
  bool evict_stranger() {
    if (!engine_.limits().several_tenants) return false;
    const auto oldest = std::ranges::find_if(
        clients_, [](const auto& each) { return !each.second.connection->greeted(); });
    if (oldest == clients_.end()) return false;
    oldest->second.connection->dismiss(too_many_connections(seats_));
    drop(oldest->first);
    return true;
  }

  void serve(std::uint64_t key) {
    const auto found = clients_.find(key);
    if (found == clients_.end()) return;
    Client& client = found->second;
    const std::optional<Connection::Wants> wants = client.connection->serve();
    if (!wants) return drop(key);
    // Its death is noticed even while it is not being read.
    std::uint32_t events = EPOLLRDHUP;
    if (wants->read) events |= EPOLLIN;
    if (wants->write) events |= EPOLLOUT;
    if (std::exchange(client.events, events) != events &&
        !control(EPOLL_CTL_MOD, client.connection->socket(), key, events)) {
      return drop(key);
    }
    client.deadline = wants->deadline;
    next_deadline_ = std::min(next_deadline_, client.deadline);
  }

  void drop(std::uint64_t key) {
    std::unique_lock lock(clients_mutex_);
    const auto entry = clients_.extract(key);
    lock.unlock();
    if (entry) control(EPOLL_CTL_DEL, entry.mapped().connection->socket(), key, 0);
  }

  void expire(Time now) {
    if (listen_again_ <= now) {
      control(EPOLL_CTL_MOD, listener_.socket(), kListenerKey, EPOLLIN);
      listen_again_ = Time::max();
    }
    next_deadline_ = listen_again_;
    std::vector<std::uint64_t> due;
    for (const auto& [key, client] : clients_) {
      if (client.deadline <= now) {
        due.push_back(key);
      } else {
        next_deadline_ = std::min(next_deadline_, client.deadline);
      }
    }
    for (const std::uint64_t key : due) serve(key);
  }

  // Destruction stops the thread, closes the connections, and then waits for their regions.
  Engine& engine_;
  Mapper mapper_;
  Ration seats_{engine_.limits().max_local_clients, engine_.limits().several_tenants};
  Listener listener_;
  Descriptor epoll_{epoll_create1(EPOLL_CLOEXEC)};
  Descriptor bell_{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
  std::mutex woken_mutex_;
  std::vector<std::uint64_t> woken_;
  std::mutex clients_mutex_;  ///< The thread needs it only to add or remove one.
  std::map<std::uint64_t, Client> clients_;
  std::uint64_t last_key_ = kListenerKey;
  Time next_deadline_ = Time::max();  ///< Never late, but it may be early.
  Time listen_again_ = Time::max();
  std::jthread thread_;
  Access::Watch revocations_;
};

}  // namespace

StatusOr<std::unique_ptr<LocalServer>> LocalServer::start(Engine& engine) {
  if (!engine.local_directory()) {
    return absl::FailedPreconditionError("the engine was opened with no local directory");
  }
  auto server = std::make_unique<SocketThread>(engine);
  RETURN_IF_ERROR(server->start(*engine.local_directory()));
  return {std::move(server)};
}

}  // namespace telemat::local
