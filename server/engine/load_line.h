#pragma once

#include <list>
#include <map>

#include "server/engine/disk.h"

namespace telemat {

/// Finds room for the durable tensors that are to be loaded. One that has none waits for the loads
/// that were asked for before it, and for the jobs that hold their tickets, but for nothing later.
/// A tenant's are served in order. All of it needs a turn.
class LoadLine {
 public:
  /// A load's place, which lasts as long as any copy.
  using Ticket = std::shared_ptr<const std::uint64_t>;
  using Answer = std::function<void(const StatusOr<ValueRef>&)>;
  using Start = std::function<void(const StoredRef&, const ValueRef&, Ticket)>;

  LoadLine(EngineState& state, Disk& disk, Start start)
      : state_(state), disk_(disk), start_(std::move(start)) {}

  /// Starts the load and answers with its pending value: at once, or inside `advance`. All who ask
  /// for a file meanwhile share that.
  void request(const StoredRef& file, Answer answer, const Interest& interest);

  void advance();
  void fail_all(const Status& status);
  bool idle() const { return places_.empty(); }

 private:
  /// It counts among its file's loads, so that the file outlasts a replacement.
  struct Wish {
    StoredRef file;
    Ticket ticket;
    Waiters<const StatusOr<ValueRef>&> askers{};

    const Tenant& tenant() const { return file->header.tenant; }
  };
  using Wishes = std::list<Wish>;

  Ticket take_ticket(const Tenant& tenant);
  bool could_ever_fit(const FileHeader& header) const;
  StatusOr<ValueRef> allocate(const FileHeader& header);
  bool may_gain_room(const Wish& wish, const Status& refusal) const;
  bool serve(Wishes::iterator wish);
  void end(Wishes::iterator wish, const StatusOr<ValueRef>& value);

  EngineState& state_;
  Disk& disk_;
  const Start start_;
  std::map<std::uint64_t, Tenant> places_;  ///< Of the tickets that are held.
  std::uint64_t issued_ = 0;
  bool place_freed_ = false;
  Wishes wishes_;  ///< By ticket.
  std::map<const StoredFile*, Wishes::iterator> wish_for_;
  std::map<Tenant, std::size_t> wishes_of_;
};

}  // namespace telemat
