#pragma once

#include <vector>

#include "server/scheduler/job_request.h"
#include "server/scheduler/prepared_plan.h"
#include "server/scheduler/replicas.h"

namespace telemat {

/// The buffers of one plan: its inputs and their replicas, and what it allocates and frees out of
/// its reservations as its steps come and go.
class JobMemory {
 public:
  /// The arguments must outlive it.
  JobMemory(Fleet& fleet, const PreparedPlan& plan, const JobRequest& request, Account& account);

  /// The most that it needs on any device.
  std::size_t scratch_bytes() const;
  /// What it reserves on `device`.
  std::size_t bytes_on(std::size_t device) const;

  /// The part of that which it gives back.
  std::size_t working_bytes_on(std::size_t device) const {
    return bytes_on(device) - plan_.demands[device].kept_bytes;
  }
  /// What it reserves on all the devices, and of its tenant's quota.
  std::size_t total_bytes() const;

  /// The values that it reads, each once. Empty if spilling is off.
  const std::vector<Value*>& inputs() const { return inputs_; }
  bool inputs_on_devices() const;
  /// By device, what it reserves and the size of the inputs that `count`.
  std::vector<std::size_t> with_inputs(bool (*counts)(const Value&)) const;
  /// By device, the room that it needs, with that for its inputs to return.
  std::vector<std::size_t> needs() const {
    return with_inputs([](const Value& value) { return value.lacks_room(); });
  }

  /// Whether it could have that if nothing but tensors held memory.
  bool has_room() const;

  /// False once a replica that the plan reads has been dropped, unless the job holds it by then.
  bool has_replicas() const;

  /// Reserves its peak on every device, or on none. It must have room and its inputs, which it
  /// then holds in the given way. Its results count against `results`.
  bool reserve(Replicas& replicas, Budget DeviceState::* results, Value::Use::Kind use);

  /// Where the job's pinned memory starts, for the buffers that are used in place.
  void use_pinned(std::byte* start) { pinned_ = start; }
  Status allocate_scratch();
  /// Says whether the buffer has its memory. It has not if earlier steps still hold the
  /// job's reservation, unless it may take `more` from the device and the quota.
  StatusOr<bool> allocate(BufferId buffer, bool more);

  std::byte* scratch(std::size_t device) const { return shares_[device].scratch.buffer.get(); }
  std::byte* address(BufferId buffer) const;
  /// Whether the bytes have been uploaded, or why they never will be.
  StatusOr<bool> present(const Region& region) const;
  /// A step that used `region` has finished.
  void release(const Region& region);

  /// The first bytes of a kept buffer are final. Gives its pending value, the first time only.
  ValueRef settle(BufferId buffer, std::uint64_t size_bytes);
  /// For those who read such values.
  void fail_results(const Status& status);

  /// The value of each output that is kept, and null for the others.
  std::vector<ValueRef> take_results();

 private:
  struct Share {
    std::size_t borrowed_bytes = 0;  ///< Beyond its peak. They go back as soon as they are free.
    Reservation unspent;
    Reservation results;
    Allocation scratch;
  };

  Value& input_of(BufferId buffer) const;
  ValueRef make_result(std::vector<Extent> extents, std::vector<Allocation> memory,
                       Value::State state);
  Status allocate(std::size_t device, std::size_t size_bytes, Allocation& into);

  Fleet& fleet_;
  const PreparedPlan& prepared_;
  const Plan& plan_;
  const JobRequest& request_;
  Account& account_;
  Reservation charge_;
  std::vector<Value*> inputs_;
  std::vector<Value::Use> uses_;
  std::vector<Share> shares_;  ///< By device.
  std::vector<Allocation> buffers_;
  std::vector<std::size_t> uses_left_;                        ///< By buffer.
  std::map<BufferId, std::shared_ptr<Allocation>> replicas_;  ///< Null until it has reserved.
  std::map<BufferId, ValueRef> shown_;  ///< These have taken their buffers' memory.
  std::byte* pinned_ = nullptr;
};

}  // namespace telemat
