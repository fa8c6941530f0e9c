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
  JobMemory(Fleet& fleet, const PreparedPlan& plan, const JobRequest& request);

  /// The most that it needs on any device.
  std::size_t scratch_bytes() const;
  /// What it reserves on `device`.
  std::size_t bytes_on(std::size_t device) const;

  /// Whether it could have that if nothing but tensors held memory.
  bool has_room_on(std::size_t device) const {
    return bytes_on(device) <= fleet_.devices[device].room_bytes();
  }

  /// False once a replica that the plan reads has been dropped, unless the job holds it by then.
  bool has_replicas() const;

  /// Reserves its peak on every device, or on none. It must have room. Its results count against
  /// `results`.
  bool reserve(Replicas& replicas, Budget DeviceState::* results);

  /// Where the job's pinned memory starts, for the buffers that are used in place.
  void use_pinned(std::byte* start) { pinned_ = start; }
  Status allocate_scratch();
  /// Says whether the buffer has its memory. It has not if earlier steps still hold the
  /// job's reservation, unless it may take `more` from the device.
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
  Status allocate(std::size_t device, std::size_t size_bytes, Allocation& into);

  Fleet& fleet_;
  const PreparedPlan& prepared_;
  const Plan& plan_;
  const JobRequest& request_;
  std::vector<Share> shares_;  ///< By device.
  std::vector<Allocation> buffers_;
  std::vector<std::size_t> uses_left_;                        ///< By buffer.
  std::map<BufferId, std::shared_ptr<Allocation>> replicas_;  ///< Null until it has reserved.
  std::map<BufferId, ValueRef> shown_;  ///< These have taken their buffers' memory.
  std::byte* pinned_ = nullptr;
};

}  // namespace telemat
