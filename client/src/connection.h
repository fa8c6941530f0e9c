#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/error.h"
#include "core/program.h"
#include "telemat/client.h"
#include "wire/chunk_pace.h"

namespace grpc {
class Channel;
class ChannelCredentials;
class ClientContext;
}  // namespace grpc
namespace google::protobuf {
class MessageLite;
}

namespace telemat::detail {

/// What one call needs besides its messages.
struct CallOptions {
  std::stop_token stop{};
  std::optional<std::chrono::milliseconds> deadline{};  ///< The client's, if not set.
  bool wait_for_connection = false;  ///< Keep trying to connect, until the deadline.
  Time until = Time::max();          ///< A further limit.
  std::string* refuser = nullptr;    ///< Gets the instance of a server that refuses the call.
};

/// The sum, with `wait` cut to ten years so that it cannot overflow.
Time later_by(Time start, std::chrono::milliseconds wait);

/// The size of chunk that one direction of a connection has lately carried in good time.
/// Thread-safe.
class LinkPace {
 public:
  explicit LinkPace(std::size_t largest) : largest_(largest), pace_(largest) {}

  std::size_t size();
  void carried(std::size_t size_bytes, Duration took);

 private:
  const std::size_t largest_;
  std::mutex mutex_;
  wire::ChunkPace pace_;
  Time last_use_;
};

/// A channel that carries transfers.
struct Link {
  Link(std::shared_ptr<grpc::Channel> own, std::size_t chunk_bytes)
      : channel(std::move(own)), up(chunk_bytes), down(chunk_bytes) {}

  const std::shared_ptr<grpc::Channel> channel;
  LinkPace up;
  LinkPace down;
};

/// The channels to one server: one for short calls, so that they never queue behind bulk data,
/// and several for transfers. Thread-safe.
class Connection {
 public:
  using Message = google::protobuf::MessageLite;

  enum class Use : std::uint8_t {
    kAll,
    kSpreadJobs,  ///< It has only a control channel, which takes the address's servers in turn.
  };

  /// Throws Error if the token or the files for TLS cannot be used.
  Connection(std::string address, const ClientOptions& options, Use use = Use::kAll);

  const std::string& address() const { return address_; }
  const std::shared_ptr<grpc::Channel>& control() const { return control_; }
  std::optional<std::chrono::milliseconds> deadline() const { return deadline_; }
  Time deadline_from_now() const {
    return deadline_ ? later_by(Clock::now(), *deadline_) : Time::max();
  }
  std::chrono::milliseconds resume_timeout() const { return resume_timeout_; }
  std::size_t chunk_bytes() const { return chunk_bytes_; }
  bool uses_tls() const { return uses_tls_; }
  bool has_token() const { return !authorization_.empty(); }

  /// Adds the token, as every call must.
  void authorize(grpc::ClientContext& context) const;

  /// Whether the control channel has ever been connected.
  bool reached() const { return reached_; }
  void note_reached() const { reached_ = true; }

  /// If the control channel is waiting before its next attempt to connect, ends that wait.
  void reconnect_soon() const;
  /// Whether the control channel is connected before `until`. It tries often meanwhile.
  bool await_connection(Time until, const std::stop_token& stop) const;
  /// Returns at `until`, or as soon as the control channel is not connected.
  void await_disconnection(Time until, const std::stop_token& stop) const;

  /// Makes a call of one message each way, and waits. `method` is such as
  /// "StatusService/GetStatus".
  Status call(const char* method, const Message& request, Message& response,
              const CallOptions& options = {}) const;

  /// The bulk channels that are not failing to connect. With none, the control channel.
  std::vector<Link*> links() const;

  /// Leaves only the control channel, for good. Returns false if that was so already.
  bool abandon_bulk() const { return !bulk_abandoned_.exchange(true); }

 private:
  /// Returns when an attempt to connect has ended. A call that fails does not say whether it had a
  /// connection.
  void connect_first(Time until, const std::stop_token& stop) const;

  std::string address_;
  std::string authorization_;
  bool uses_tls_;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  std::optional<std::chrono::milliseconds> deadline_;
  std::chrono::milliseconds resume_timeout_;
  std::size_t chunk_bytes_;
  std::shared_ptr<grpc::Channel> control_;
  mutable Link control_link_;
  mutable std::deque<Link> bulk_;
  mutable std::atomic<bool> bulk_abandoned_ = false;
  mutable std::atomic<bool> reached_ = false;
  mutable std::atomic<Time> last_reconnect_ = Time{};
};

}  // namespace telemat::detail
