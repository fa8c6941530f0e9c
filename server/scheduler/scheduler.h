#pragma once

#include <deque>
#include <memory>

#include "server/scheduler/job_queue.h"
#include "server/scheduler/transfers.h"

namespace telemat {

/// The sizes are of pinned memory, for each device.
struct SchedulerOptions {
  std::size_t transfer_bytes = std::size_t{64} << 20;  ///< For each direction.
  std::size_t job_bytes = std::size_t{40} << 20;       ///< For inline operands and results.
  std::size_t relay_bytes = std::size_t{16} << 20;     ///< If some link goes through the host.
  bool peer_access = true;
};

/// Owns every byte on the devices and decides what runs where and when. It is a state machine
/// with no thread, lock or clock: things happen only inside `advance`. Completions run there
/// too, and must not call back in. The devices must outlive it, and it must outlive its values.
class Scheduler {
 public:
  using Chunk = Transfers::Chunk;

  static StatusOr<std::unique_ptr<Scheduler>> open(const Devices& devices,
                                                   const SchedulerOptions& options);

  explicit Scheduler(Links links) : fleet_{std::move(links)} {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// Waits for all the devices, so that nothing is freed under queued work.
  ~Scheduler();

  Status check_device(std::optional<std::uint32_t> index) const {
    return fleet_.check_device(index);
  }

  void submit(JobRequest request);

  /// A value with no memory, to stand for an input that a job that only explains lacks.
  ValueRef imagine(const TensorType& type, std::optional<std::uint32_t> device) const;

  /// A pending value for an upload.
  StatusOr<ValueRef> allocate(const TensorType& type, const Placement& placement = {});

  /// Lends pinned memory for an upload of `range`, or of as much of its start as is on one device.
  void stage(const Tenant& tenant, const ValueRef& value, ByteRange range, Completion<Chunk> done);
  /// Queues the copy of those of a staged chunk's bytes that `value` lacks.
  void write(const ValueRef& value, std::uint64_t offset, Chunk chunk);
  /// Completes when the writes to `value` that are queued so far have landed.
  void fence(const Value& value, Transfers::Fence done);
  /// Copies a present `range` into pinned memory, or as much of its start as is on one device.
  void read(const Tenant& tenant, const ValueRef& value, ByteRange range, Completion<Chunk> done);

  Pace advance(Time now);

  /// Answers all waiting and running work with `status`, now and in every later `advance`.
  void close(const Status& status) { closed_.Update(status); }

  /// Not OK once a device is lost. That closes the scheduler too.
  const Status& fault() const { return fault_; }

  /// Adds the links, and its figures for each device, which must be listed already.
  void report(ServerStatus& status) const;

 private:
  /// A chunk of an upload that has no memory yet.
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
  void retry_early_chunks();
  void lose_device(const Status& cause);

  Fleet fleet_;
  Replicas replicas_{fleet_};
  Allocator allocator_{fleet_, replicas_};
  std::deque<Transfers> transfers_;  ///< By device.
  std::vector<EarlyChunk> early_chunks_;
  JobQueue jobs_{fleet_, replicas_, allocator_};
  Status closed_;
  Status fault_;
};

}  // namespace telemat
