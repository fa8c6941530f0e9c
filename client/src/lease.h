#pragma once

#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "client/src/connection.h"

namespace telemat::detail {

/// A lease on the server, renewed by a thread of its own and closed when this goes. Thread-safe.
class Lease {
 public:
  static StatusOr<std::shared_ptr<Lease>> open(std::shared_ptr<const Connection> connection,
                                               std::chrono::milliseconds ttl,
                                               const std::stop_token& stop);

  Lease(std::shared_ptr<const Connection> connection, std::string id,
        std::chrono::milliseconds ttl);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  LeasedId new_id() { return {id_, next_id_++}; }

  /// Releases the id soon, without waiting.
  void release(std::uint64_t id);

  /// The releases that the server has not confirmed. A job carries them, so that their memory is
  /// free before it needs its own.
  std::vector<LeasedId> releases();
  void confirm(const std::vector<LeasedId>& released);

  /// Renews the lease now, and delivers the releases.
  Status renew(const std::stop_token& stop);

  /// Whether the server has said that it no longer has the lease.
  bool gone() const { return gone_; }

 private:
  void keep(const std::stop_token& stop);

  const std::shared_ptr<const Connection> connection_;
  const std::string id_;
  const std::chrono::milliseconds ttl_;
  std::atomic<std::uint64_t> next_id_ = 1;
  std::atomic<bool> gone_ = false;
  std::mutex mutex_;
  std::condition_variable_any released_;
  std::set<std::uint64_t> unconfirmed_;
  bool gathering_ = false;  ///< The keeper knows of them, and need not be woken.
  std::jthread keeper_;
};

/// An id under a lease, released when this goes. Whatever has sent a job that uses it holds a
/// reference until the reply.
struct Remote {
  explicit Remote(std::shared_ptr<Lease> owner) : lease(std::move(owner)), id(lease->new_id()) {}
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote() { lease->release(id.id); }

  const std::shared_ptr<Lease> lease;
  const LeasedId id;
  /// Valid if its job was sent without waiting. Set before the Remote is shared.
  std::shared_future<Status> outcome;
};

using RemoteRef = std::shared_ptr<Remote>;

}  // namespace telemat::detail
