#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/clock.h"
#include "core/program.h"
#include "core/ration.h"
#include "core/waiters.h"
#include "server/store/credentials.h"
#include "server/store/resident.h"
#include "telemat/status.h"

namespace telemat {

/// What one id of a lease holds. A job that uses it keeps it alive after its release.
struct Slot {
  /// Empty until it is settled. An upload settles it at once, with a value that is still pending.
  std::optional<StatusOr<Resident>> content;
  /// An accepted job will settle it, once the slots in `needs` are settled.
  bool promised = false;
  std::vector<std::shared_ptr<Slot>> needs;
  /// Until it is settled: the pending value that its job is filling, once the first rows are final.
  std::optional<Resident> preview;
  bool uploaded = false;
  /// When to stop waiting for it to be seen, or for its upload's next byte.
  Time deadline;
  Waiters<> waiters;

  bool awaited() const { return !content && !promised; }
  bool failed() const { return content && !content->ok(); }
};

using SlotRef = std::shared_ptr<Slot>;

/// A lease's two secrets for the local socket: the client shows one, and the server the other.
struct LocalTicket {
  Tenant tenant;
  std::string number;
  std::string proof;
  Credentials shown;  ///< By whoever was given it. It works only for as long as they do.
};

/// The leases and their ids. A lookup by its tenant renews a lease; to others it is gone.
class Leases {
 public:
  struct Limits {
    std::size_t max_leases;
    std::size_t max_ids;
    Duration pending_timeout;
    bool several_tenants = false;
  };

  explicit Leases(Limits limits)
      : pending_timeout_(limits.pending_timeout),
        open_(limits.max_leases, limits.several_tenants),
        ids_(limits.max_ids, limits.several_tenants) {}

  StatusOr<std::string> open(const Tenant& tenant, Duration ttl, Time now);
  Status renew(const Tenant& tenant, const std::string& lease, Time now);
  Status close(const Tenant& tenant, const std::string& lease, Time now);

  /// It does not renew the lease.
  bool is_open(const std::string& lease) const { return leases_.contains(lease); }
  /// How many leases have closed or lapsed.
  std::uint64_t ended() const { return ended_; }

  /// The lease's ticket, which is made when it is first asked for.
  StatusOr<LocalTicket> ticket(const Tenant& tenant, const Credentials& shown,
                               const std::string& lease, Time now);
  /// It does not renew the lease.
  StatusOr<LocalTicket> find_ticket(const std::string& number) const;

  /// Null if the id is not in use.
  StatusOr<SlotRef> find(const Tenant& tenant, const LeasedId& id, Time now);
  /// For an id that is not in use, makes a slot that is awaited for a bounded time.
  StatusOr<SlotRef> find_or_await(const Tenant& tenant, const LeasedId& id, Time now);
  /// Whether the id was in use.
  StatusOr<bool> release(const Tenant& tenant, const LeasedId& id, Time now);

  /// Gives `slot` its content, or replaces a value by an error. Its waiters become runnable.
  void settle(Slot& slot, StatusOr<Resident> content);

  /// Gives `slot` a preview. Its waiters become runnable.
  void show(Slot& slot, Resident preview);

  /// Runs the runnable waiters, and says whether there were any. Since they run here and not
  /// inside `settle`, an error can flow down a chain of any length.
  bool run_waiters();

  /// Ends the leases and the waits whose time has come.
  void expire(Time now);
  /// Settles every awaited slot with `status`.
  void fail_awaited(const Status& status);

  std::size_t size() const { return leases_.size(); }
  std::size_t ids() const { return ids_.used(); }
  void report(std::map<Tenant, TenantStatus>& tenants) const;

 private:
  struct Lease {
    Tenant tenant;
    Duration ttl;
    Time deadline;
    std::unordered_map<std::uint64_t, SlotRef> slots{};
    std::optional<LocalTicket> ticket{};
  };
  using Table = std::unordered_map<std::string, Lease>;

  StatusOr<Lease*> use(const Tenant& tenant, const std::string& lease, Time now);
  Table::iterator drop(Table::iterator lease);
  void give_up(const LeasedId& id, const Status& status);

  Duration pending_timeout_;
  Ration open_;
  Ration ids_;
  Table leases_;
  std::unordered_map<std::string, std::string> lease_of_ticket_;
  std::uint64_t ended_ = 0;
  std::deque<std::pair<LeasedId, std::weak_ptr<Slot>>> awaited_;  ///< By deadline.
  std::deque<std::function<void()>> runnable_;
};

/// 128 bits from the system's random source, in hexadecimal.
std::string random_id();

}  // namespace telemat
