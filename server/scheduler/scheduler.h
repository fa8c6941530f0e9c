#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/scheduler/device_queue.h"

namespace telemat {

/// Owns every byte on the devices and decides what runs where and when. It is a state machine
/// with no thread, lock or clock: things happen only inside `advance`. Completions run there
/// too, and must not call back in. The devices must outlive it, and it must outlive its values.
class Scheduler {
 public:
  static StatusOr<Scheduler> open(const Devices& devices, const PinnedSizes& pinned);

  /// The device for a job: where its resident inputs are, or the least loaded one if it leaves
  /// nothing behind. Whatever is kept lives on the first device.
  std::size_t place(std::span<const JobRequest::Input> inputs, bool keeps_results) const;

  void submit(std::size_t device, JobRequest request);

  /// A pending value for an upload.
  StatusOr<ValueRef> allocate(const TensorType& type);
  Transfers& transfers(const Value& value) { return queues_[value.device()]->transfers(); }

  Pace advance(Time now);

  /// Answers all waiting and running work with `status`, now and in every later `advance`.
  void close(const Status& status) { closed_.Update(status); }

  /// Not OK once a device is lost. That closes the scheduler too.
  const Status& fault() const { return fault_; }

  void report(std::size_t device, DeviceStatus& status) const { queues_[device]->report(status); }

 private:
  Scheduler() = default;
  void lose_device(const Status& cause);

  std::vector<std::unique_ptr<DeviceQueue>> queues_;
  Status closed_;
  Status fault_;
};

}  // namespace telemat
