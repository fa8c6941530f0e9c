#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "core/program.h"
#include "core/waiters.h"
#include "server/store/resident.h"
#include "telemat/status.h"

namespace telemat {

struct EngineState;

/// What one job writes under names.
struct NamedResults {
  std::vector<NameWrite> writes{};
  std::vector<Resident> residents{};  ///< By write. Before the job has run, they have only types.
};

/// Every change to a name goes through this, which keeps the durable ones in the data folder and
/// loads them on use. Disk work runs on its own threads, which exist only if there is a folder.
/// All but `open` and `stop` need a turn, and completions run within one.
class Durables {
 public:
  explicit Durables(EngineState& state);
  Durables(const Durables&) = delete;
  Durables& operator=(const Durables&) = delete;
  ~Durables();

  /// Locks the folder, which it makes if need be, and names its tensors. Call it at most once,
  /// outside a turn, after the loop has started and before any request.
  Status open(const std::filesystem::path& folder);
  /// Fails the loads, and the changes that have not reached their commit, now and from now on.
  void close(const Status& status);
  /// After `close`, outside a turn and before the loop stops: waits for the disk and unlocks it.
  void stop();

  /// Does what could not be done inside the scheduler's completions.
  void advance();
  bool can_advance() const;

  /// As Names::find does now, but a durable tensor gets a value, which is pending while it loads.
  /// It completes at once unless that must wait for room, and never inside the scheduler.
  void load(const Tenant& tenant, const NamedId& id, Completion<Resident> done,
            const Interest& interest);
  /// Null unless the value is being loaded. While this is held, later loads that lack room wait, so
  /// its holder must not wait for them, or for a client. It may be dropped only within a turn.
  std::shared_ptr<const void> hold_load(const Value& value) const;

  /// Whether the writes could be made now, and if so how much more disk the tenant would use.
  StatusOr<std::uint64_t> check(const Tenant& tenant, const NamedResults& results) const;
  /// Counts what `check` gave against the tenant's quota, until `release` or `write`.
  void reserve(const Tenant& tenant, std::uint64_t bytes);
  void release(const Tenant& tenant, std::uint64_t bytes);

  /// Makes all the writes or none, after the earlier changes to their names. It completes at once
  /// unless the disk must be waited for. The scheduler may call it.
  void write(const Tenant& tenant, NamedResults results, std::uint64_t reserved_bytes,
             Completion<std::vector<TensorInfo>> done);
  /// Likewise deletes the name in `ref`.
  void erase(const Tenant& tenant, const TensorRef& ref, std::function<void(const Status&)> done);

  void report(std::map<Tenant, TenantStatus>& tenants) const;
  /// For the status: the caller's own, or all for an admin.
  std::vector<std::string> damaged_files(const Caller& caller) const;

 private:
  struct Parts;

  EngineState& state_;
  std::unique_ptr<Parts> parts_;  ///< Null if there is no folder.
};

}  // namespace telemat
