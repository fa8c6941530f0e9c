#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>

#include "server/engine/saves.h"

namespace telemat {

/// The writes and deletes that need the disk, and those that come behind one. A change waits until
/// it is first in line for each of its names, is judged then, and shows in Names only once it is
/// committed. Durables describes the calls; all of them need a turn.
class NameChanges {
 public:
  NameChanges(EngineState& state, Disk& disk)
      : state_(state),
        disk_(disk),
        saves_(state, disk),
        deletes_(state.limits.max_queued_jobs, state.limits.several_tenants) {}

  /// Whether a change to this name must come here.
  bool involves(const Tenant& tenant, const std::string& name) const;

  /// How much more disk the tenant would use; or an error, if its quota or the folder forbids that.
  StatusOr<std::uint64_t> check(const Tenant& tenant, const NamedResults& results) const;
  void reserve(const Tenant& tenant, std::uint64_t bytes) { reserved_bytes_[tenant] += bytes; }
  void release(const Tenant& tenant, std::uint64_t bytes) { reserved_bytes_[tenant] -= bytes; }

  void write(const Tenant& tenant, NamedResults results, std::uint64_t reserved_bytes,
             Completion<std::vector<TensorInfo>> done);
  void erase(const Tenant& tenant, const TensorRef& ref, std::function<void(const Status&)> done);

  /// Records that generations below `limit` may be given out, in the background.
  void reserve_generations(std::uint64_t limit);

  void advance();
  void close(const Status& status);
  bool idle() const { return lines_.empty(); }

 private:
  using Key = std::pair<Tenant, std::string>;

  struct Change {
    Tenant tenant;
    std::vector<std::string> names;
    NamedResults results{};
    std::optional<TensorRef> erased{};  ///< Instead of results.
    Completion<std::vector<TensorInfo>> done{};
    std::size_t lines_ahead = 0;  ///< Those of its names for which it is not first.
    std::uint64_t reserved_bytes = 0;
    std::size_t reserved_names = 0;
    std::vector<FileId> fresh{};
    std::vector<StoredRef> stale{};
    std::vector<TensorInfo> written{};
  };
  using ChangeRef = std::shared_ptr<Change>;

  void enqueue(const ChangeRef& change);
  Status judge(Change& change);
  void begin(const ChangeRef& change);
  void commit(const ChangeRef& change);
  void note_failure(const Status& failure);
  void publish(const ChangeRef& change);
  void abandon(const ChangeRef& change, const Status& status);
  void unreserve(Change& change);
  void finish(Change& change, const Status& status);

  EngineState& state_;
  Disk& disk_;
  Saves saves_;
  std::map<Key, std::list<ChangeRef>> lines_;
  std::deque<ChangeRef> ready_;
  Ration deletes_;
  std::map<Tenant, std::uint64_t> reserved_bytes_;
  std::set<Key> doubtful_;  ///< A failed commit may have left them a file.
  Status folder_failure_;
  Status closed_;
};

}  // namespace telemat
