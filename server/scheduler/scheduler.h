#pragma once

#include <deque>
#include <list>
#include <memory>

#include "server/scheduler/direct_transfers.h"
#include "server/scheduler/hang_watch.h"
#include "server/scheduler/job_queue.h"
#include "server/scheduler/transfers.h"

namespace telemat {

/// The first three sizes are of pinned memory, for each device.
struct SchedulerOptions {
  std::size_t transfer_bytes = std::size_t{64} << 20;  ///< For each direction.
  std::size_t job_bytes = std::size_t{40} << 20;       ///< For inline operands and results.
  std::size_t relay_bytes = std::size_t{16} << 20;     ///< If some link goes through the host.
  bool peer_access = true;
  std::size_t plan_steps = 4096;                   ///< For the plans that are kept for reuse.
  std::size_t piece_bytes = std::size_t{4} << 20;  ///< The most in a piece of a direct transfer.
  /// A device is lost once a job's queued steps have stood still for this long, and for a
  /// generous multiple of what is queued besides.
  Duration hang_timeout = std::chrono::seconds{30};
  std::size_t spill_bytes = 0;  ///< Of pageable host memory, for the node. 0 turns spilling off.
};

/// Owns every byte on the devices and decides what runs where and when. It is a state machine
/// with no thread, lock or clock: things happen only inside `advance`. Completions run there
/// too, and must not call back in. The devices must outlive it, and it must outlive its values.
class Scheduler {
 public:
  using Chunk = Transfers::Chunk;

  static StatusOr<std::unique_ptr<Scheduler>> open(const Devices& devices,
                                                   const SchedulerOptions& options);

  Scheduler(Links links, std::size_t spill_bytes)
      : fleet_{std::move(links), HostStore(spill_bytes)} {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// Waits for all the devices, so that nothing is freed under queued work.
  ~Scheduler();

  Status check_device(std::optional<std::uint32_t> index) const {
    return fleet_.check_device(index);
  }

  void set_terms(const TenantTerms& terms) { fleet_.accounts.set_terms(terms); }

  /// Who copies and frees spilled bytes, outside the scheduler's lock. It is called only inside
  /// `advance`. Without one, that is done there.
  void delegate_to(HostStore::Delegate delegate) { fleet_.host.delegate_to(std::move(delegate)); }

  void submit(JobRequest request);

  /// A value with no memory, to stand for an input that a job that only explains lacks.
  ValueRef imagine(const TensorType& type, std::optional<std::uint32_t> device) const;

  /// A pending value for an upload. It counts against `tenant`'s quota for as long as it lasts.
  StatusOr<ValueRef> allocate(const Tenant& tenant, const TensorType& type,
                              const Placement& placement = {});

  /// Lends pinned memory for an upload of `range`, or of as much of its start as is on one device.
  void stage(const Tenant& tenant, const ValueRef& value, ByteRange range, Completion<Chunk> done);
  /// Queues the copy of those of a staged chunk's bytes that `value` lacks.
  void write(const ValueRef& value, std::uint64_t offset, Chunk chunk);
  /// Completes when the writes to `value` that are queued so far have landed.
  void fence(const Value& value, Transfers::Fence done);
  /// Copies `range` into pinned memory, or as much of its start as is on one device, once that is
  /// present. It fails if the value does first.
  void read(const Tenant& tenant, const ValueRef& value, ByteRange range, Completion<Chunk> done);

  /// Copies to or from a client's memory. An upload claims its bytes piece by piece, and a download
  /// takes them as they become present. Either fails if the value does.
  void copy(DirectTransfer transfer);
  /// Ends one of a client's copies, or all of them, once their queued pieces have finished.
  void cancel_copies(std::uint64_t client, std::optional<std::uint64_t> tag, const Status& status) {
    direct_.cancel(client, tag, status);
  }
  /// Whether such a copy to `value` is unanswered.
  bool will_write(const Value& value) const { return direct_.will_write(value); }
  /// Whether a job that waits for the bytes of `value` may be holding memory meanwhile.
  bool may_tie_up_memory(const Value& value) const;

  Pace advance(Time now);
  /// Whether transfers have copies queued. Those last so briefly that a long nap idles the bus.
  bool copying() const;

  /// Answers all waiting and running work with `status`, now and in every later `advance`. A
  /// direct copy is answered only once no device uses the client's memory.
  void close(const Status& status) { closed_.Update(status); }

  /// Not OK once a device is lost. That closes the scheduler too.
  const Status& fault() const { return fault_; }

  /// Adds the links, and its figures for each device, which must be listed already.
  void report(ServerStatus& status) const;
  void report(std::map<Tenant, TenantStatus>& tenants) const;

 private:
  /// A chunk of an upload that has no memory yet, or of a download that is not present yet.
  struct EarlyChunk {
    Tenant tenant;
    ValueRef value;
    ByteRange range;
    Completion<Chunk> done;
  };

  Transfers& transfers_at(const Value& value, std::uint64_t offset) {
    return transfers_[value.extent_at(offset).device];
  }
  StatusOr<Pace> advance_all(Time now);
  Status look_for_hangs(Time now);
  void retry_early_chunks();
  void retry_early_reads();
  void lose_device(const Status& cause);

  Fleet fleet_;
  Replicas replicas_{fleet_};
  std::deque<Transfers> transfers_;  ///< By device.
  Spills spills_{fleet_, transfers_};
  Allocator allocator_{fleet_, replicas_, spills_};
  /// These are bounded by the engine's streams, each of which has two at most.
  std::vector<EarlyChunk> early_chunks_;
  std::list<EarlyChunk> early_reads_;
  DirectTransfers direct_;
  /// For each job that came with pending inputs, those inputs.
  std::list<std::vector<std::weak_ptr<Value>>> pending_inputs_;
  JobQueue jobs_{fleet_, replicas_, allocator_, spills_};
  HangWatch hang_watch_{Duration::max()};
  Status closed_;
  Status fault_;
};

}  // namespace telemat
