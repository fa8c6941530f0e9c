#pragma once

#include <array>
#include <functional>
#include <map>
#include <vector>

#include "core/request.h"
#include "core/waiters.h"
#include "server/plan/plan.h"
#include "server/scheduler/budget.h"
#include "server/scheduler/host_store.h"
#include "server/scheduler/range_set.h"
#include "server/scheduler/recency.h"

namespace telemat {

struct Account;

/// A copy of an unsharded value on another device, or the case for making one.
struct Replica {
  std::shared_ptr<Allocation> memory{};  ///< Null until it is whole. Running jobs share it.
  bool copying = false;
  std::uint64_t last_use = 0;
  std::size_t misses = 0;   ///< The jobs that have lost time for want of it,
  double lost_seconds = 0;  ///< and how much.
};

/// A tensor's bytes: in one extent, or if it is sharded, in one on each of several devices. Each
/// run of them is pending, failed or present. Queued work holds a
/// reference, so the memory goes only after the event of its last use. A whole one may be spilled
/// to the host, and is whole there too.
class Value : public std::enable_shared_from_this<Value> {
 public:
  enum class State : std::uint8_t { kPresent, kPending };
  /// It goes round these in order. Jobs start only on one that is on its devices.
  enum class Residence : std::uint8_t { kOnDevices, kLeaving, kAway, kReturning };

  /// Holds the value on its devices. The value must outlive it.
  class Use {
   public:
    enum Kind : std::uint8_t {
      kBrief,  ///< The value may start to leave, but keeps its device memory.
      kFirm,   ///< It does not start to leave.
    };

    Use() = default;
    explicit Use(Value& value, Kind kind = kBrief) : count_(&value.uses_.at(kind)) {
      ++*count_;
      value.touch();
    }

   private:
    struct End {
      void operator()(std::size_t* count) const { --*count; }
    };
    std::unique_ptr<std::size_t, End> count_;
  };

  /// Its part of its tenant's account.
  struct Charge {
    Reservation tensors;
    Reservation deferred;
    const Account* uploader = nullptr;  ///< Null for a job's result.
  };

  /// If it is pending, `memory` may lack its buffers.
  Value(std::vector<Extent> extents, std::vector<Allocation> memory, State state = State::kPresent);
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  ~Value() { unlist(); }

  const std::vector<Extent>& extents() const { return extents_; }
  bool sharded() const { return extents_.size() > 1; }
  std::size_t size_bytes() const { return extents_.back().bytes.end(); }
  const Extent& extent_at(std::uint64_t offset) const;

  Allocation& memory(std::size_t extent) { return memory_[extent]; }
  Charge& charge() { return charge_; }
  /// On its devices or on the host.
  bool has_memory(std::size_t extent) const;
  bool has_memory() const;
  /// Gives an extent the memory that it lacked.
  void supply(std::size_t extent, Buffer buffer, Reservation reservation);
  /// Where the byte at `offset` is. Its extent must have device memory.
  std::byte* address(std::uint64_t offset) const;

  /// By device.
  std::map<std::size_t, Replica>& replicas() { return replicas_; }
  /// Null if `device` has none.
  std::shared_ptr<Allocation> replica_on(std::size_t device) const;

  /// The error of the bytes that will never be present, if any.
  const Status& failure() const { return failure_; }
  bool whole() const { return landed_.size_bytes() == size_bytes(); }
  bool present(ByteRange range) const { return present_bytes(range) == range.size_bytes; }
  /// How much of the start of `range` is present.
  std::uint64_t present_bytes(ByteRange range) const;

  /// The bytes that have been given to a copy, whether or not it has finished.
  const RangeSet& claimed() const { return claimed_; }
  /// Returns the parts of `range` that nobody had claimed.
  std::vector<ByteRange> claim(ByteRange range);
  /// The copy or the launch that wrote these bytes has finished.
  void land(ByteRange range);
  /// Fails the pending bytes.
  void fail(const Status& status);

  /// Calls `waiter` once the value is whole or has failed, which may be at once.
  void when_settled(std::function<void(const Status&)> waiter, Interest interest = {});
  /// Sets the one function that is told which bytes have landed, failed or been given memory.
  void watch(std::function<void(ByteRange)> watcher) { watcher_ = std::move(watcher); }

  /// Whether a job or a reader has had to wait for its bytes, so that their landing is urgent.
  bool wanted() const { return wanted_; }
  void want() { wanted_ = true; }

  Residence residence() const { return residence_; }
  /// Whether it would need room on its devices before a job could read it.
  bool lacks_room() const {
    return residence_ == Residence::kLeaving || residence_ == Residence::kAway;
  }
  /// If it is not null, the bytes are to be read there.
  HostCopy* host_copy() const { return host_copy_.get(); }
  bool in_use() const { return uses_[Use::kBrief] + uses_[Use::kFirm] > 0; }
  bool may_leave() const { return whole() && uses_[Use::kFirm] == 0; }

  /// From now on it has a place in `recency` whenever it is on its devices.
  void enlist(Recency& recency);
  void touch();
  std::uint64_t last_use() const { return last_use_; }

  /// Its replicas go at once.
  void start_leaving();
  /// Given all its bytes. Frees its device memory unless that is in use, and says whether it did.
  bool finish_leaving(std::shared_ptr<HostCopy> copy);
  void start_returning() { residence_ = Residence::kReturning; }
  /// Takes the memory of a whole `twin`, and otherwise stays away.
  void finish_returning(Value& twin);

 private:
  void notify();
  void unlist();

  std::vector<Extent> extents_;
  std::vector<Allocation> memory_;  ///< By extent.
  std::map<std::size_t, Replica> replicas_;
  Charge charge_;
  Residence residence_ = Residence::kOnDevices;
  std::shared_ptr<HostCopy> host_copy_;
  std::array<std::size_t, 2> uses_{};  ///< By kind.
  Recency* recency_ = nullptr;
  std::list<Value*>::iterator place_;
  std::uint64_t last_use_ = 0;
  RangeSet landed_;
  RangeSet claimed_;
  Status failure_;
  bool wanted_ = false;
  Waiters<const Status&> waiters_;
  std::function<void(ByteRange)> watcher_;
};

}  // namespace telemat
