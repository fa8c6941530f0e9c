// A TCP proxy on loopback that loses one request or reply, and cuts every connection as it does.
#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace telemat::testing {

/// Thread-safe.
class LossyProxy {
 public:
  explicit LossyProxy(int server_port) : server_port_(server_port) {
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof(address);
    auto* const raw = reinterpret_cast<sockaddr*>(&address);
    if (bind(listener_, raw, size) != 0 || listen(listener_, 64) != 0 ||
        getsockname(listener_, raw, &size) != 0) {
      throw std::runtime_error("the proxy cannot listen");
    }
    address_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    acceptor_ = std::thread([this] { accept_all(); });
  }
  LossyProxy(const LossyProxy&) = delete;
  LossyProxy& operator=(const LossyProxy&) = delete;
  ~LossyProxy() {
    shutdown(listener_, SHUT_RDWR);
    acceptor_.join();
    cut();
    for (std::thread& pump : pumps_) pump.join();
    for (const int each : sockets_) close(each);
    close(listener_);
  }

  const std::string& address() const { return address_; }
  int losses() const { return losses_; }
  /// Where later connections go. With 0, they are closed at once.
  void serve_from(int port) { server_port_ = port; }

  /// Loses the first bytes from the server that come once `has_happened` is true. While it is
  /// being asked, requests pass and replies wait.
  void lose_reply(std::function<bool()> has_happened) {
    const std::scoped_lock lock(reply_mutex_);
    has_happened_ = std::move(has_happened);
  }
  /// Loses the first bytes for the server that contain `text`.
  void lose_request(std::string text) {
    const std::scoped_lock lock(mutex_);
    text_ = std::move(text);
  }
  void cut() {
    const std::scoped_lock lock(mutex_);
    hang_up();
  }

 private:
  static sockaddr_in loopback(int port) {
    return {AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
  }
  static int new_socket() { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }

  void hang_up() {
    for (const int each : sockets_) shutdown(each, SHUT_RDWR);
  }

  void accept_all() {
    for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      const int server = new_socket();
      const int port = server_port_;
      const sockaddr_in to = loopback(port);
      if (port == 0 || connect(server, reinterpret_cast<const sockaddr*>(&to), sizeof(to)) != 0) {
        close(client);
        close(server);
        continue;
      }
      const std::scoped_lock lock(mutex_);
      sockets_.insert(sockets_.end(), {client, server});
      pumps_.emplace_back([this, client, server] { pump(client, server, false); });
      pumps_.emplace_back([this, client, server] { pump(server, client, true); });
    }
  }

  void pump(int from, int to, bool replies) {
    const int on = 1;
    setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    std::array<char, 1 << 16> buffer{};
    for (ssize_t size = 0; (size = read(from, buffer.data(), buffer.size())) > 0;) {
      const std::string_view bytes(buffer.data(), size);
      if (loses(bytes, replies) || send(to, bytes.data(), size, MSG_NOSIGNAL) != size) break;
    }
    shutdown(from, SHUT_RDWR);
    shutdown(to, SHUT_RDWR);
  }

  bool loses(std::string_view bytes, bool replies) {
    std::unique_lock asking(reply_mutex_, std::defer_lock);
    if (replies) {
      asking.lock();
      if (!has_happened_ || !has_happened_()) return false;
      has_happened_ = nullptr;
    }
    const std::scoped_lock lock(mutex_);
    if (!replies && (text_.empty() || bytes.find(text_) == bytes.npos)) return false;
    text_.clear();
    ++losses_;
    hang_up();
    return true;
  }

  const int listener_ = new_socket();
  std::string address_;
  std::atomic<int> server_port_;
  std::atomic<int> losses_ = 0;
  std::mutex reply_mutex_;  ///< For `has_happened_`. Taken before `mutex_`.
  std::function<bool()> has_happened_;
  std::mutex mutex_;
  std::string text_;
  std::vector<int> sockets_;
  std::vector<std::thread> pumps_;
  std::thread acceptor_;
};

}  // namespace telemat::testing
