#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "client/src/connection.h"
#include "client/src/local_link.h"

namespace telemat::detail {

/// A lease on the server, renewed by a thread of its own and closed when this goes. Thread-safe.
class Lease {
 public:
  static StatusOr<std::shared_ptr<Lease>> open(std::shared_ptr<const Connection> connection,
                                               std::chrono::milliseconds ttl,
                                               const std::stop_token& stop);

  Lease(std::shared_ptr<const Connection> connection, std::string id, std::chrono::milliseconds ttl,
        std::string instance, std::optional<LocalAccess> local);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  const Connection& connection() const { return *connection_; }
  LeasedId new_id() { return {id_, next_id_++}; }

  /// The server process that holds the lease.
  const std::string& instance() const { return instance_; }

  /// The server's local socket, which the first call connects to. Null if it is out of reach.
  std::shared_ptr<LocalLink> local_link();

  /// Releases the id, which holds `size_bytes`, soon and without waiting.
  void release(std::uint64_t id, std::size_t size_bytes);

  /// The releases that the server has not confirmed. A job carries them, so that their memory is
  /// free before it needs its own.
  std::vector<LeasedId> releases();
  void confirm(const std::vector<LeasedId>& released);

  /// What the unconfirmed releases hold, if there are any.
  std::optional<std::size_t> releasing_bytes();

  /// Whether an upload may overtake releases that hold little memory. This ends once one that did
  /// has been refused for memory, and the upload is then worth trying again under a new id.
  bool defers_releases() const { return defers_releases_; }
  void stop_deferring_releases() { defers_releases_ = false; }

  /// Renews the lease now, and delivers the releases.
  Status renew(const std::stop_token& stop) { return renew_with({stop, ttl_}); }
  Status renew_by(Time until, const std::stop_token& stop) {
    return renew_with({.stop = stop, .until = until});
  }

  /// Ends the lease now, though its ids are still held.
  void close();

  /// Whether it has been closed, or the server has said that it no longer has it.
  bool gone() const { return fate_ != Fate::kOpen; }
  /// Why it is gone, for a message.
  std::string fate() const;

 private:
  enum class Fate : std::uint8_t { kOpen, kClosed, kLapsed, kRestarted };

  Status renew_with(CallOptions options);
  void keep(const std::stop_token& stop);

  const std::shared_ptr<const Connection> connection_;
  const std::string id_;
  const std::chrono::milliseconds ttl_;
  const std::string instance_;
  const std::optional<LocalAccess> local_;
  std::once_flag local_tried_;
  std::shared_ptr<LocalLink> local_link_;
  std::atomic<bool> defers_releases_ = true;
  std::atomic<std::uint64_t> next_id_ = 1;
  std::atomic<Fate> fate_ = Fate::kOpen;
  std::mutex mutex_;
  std::condition_variable_any released_;
  std::map<std::uint64_t, std::size_t> unconfirmed_;  ///< With their sizes.
  bool gathering_ = false;  ///< The keeper knows of them, and need not be woken.
  std::jthread keeper_;
};

/// An id under a lease, released when this goes. Whatever has sent a job that uses it holds a
/// reference until the reply.
struct Remote {
  explicit Remote(std::shared_ptr<Lease> owner, std::size_t size = 0)
      : lease(std::move(owner)), id(lease->new_id()), size_bytes(size) {}
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote() { lease->release(id.id, size_bytes); }

  const std::shared_ptr<Lease> lease;
  const LeasedId id;
  const std::size_t size_bytes;
};

using RemoteRef = std::shared_ptr<Remote>;

}  // namespace telemat::detail
