#include "server/scheduler/scheduler.h"

#include <algorithm>

namespace telemat {

StatusOr<Scheduler> Scheduler::open(const Devices& devices, const PinnedSizes& pinned) {
  Scheduler scheduler;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    ASSIGN_OR_RETURN(auto queue, DeviceQueue::open(*devices[index], index, pinned));
    scheduler.queues_.push_back(std::move(queue));
  }
  return scheduler;
}

std::size_t Scheduler::place(std::span<const JobRequest::Input> inputs, bool keeps_results) const {
  for (const JobRequest::Input& input : inputs) {
    if (const auto* value = std::get_if<ValueRef>(&input)) return (*value)->device();
  }
  if (keeps_results || queues_.size() == 1) return 0;
  return std::ranges::min_element(queues_, {}, &DeviceQueue::load_seconds) - queues_.begin();
}

void Scheduler::submit(std::size_t device, JobRequest request) {
  if (!closed_.ok()) return request.done(closed_);
  queues_[device]->submit(std::move(request));
}

StatusOr<ValueRef> Scheduler::allocate(const TensorType& type) {
  RETURN_IF_ERROR(closed_);
  StatusOr<ValueRef> value = queues_.front()->allocate(type);
  if (has_reason(value.status(), reason::kDeviceFault)) lose_device(value.status());
  return value;
}

void Scheduler::lose_device(const Status& cause) {
  fault_ = error(reason::kDeviceFault, "the device failed and the server is restarting, without ",
                 "its tensors: ", cause.message());
  close(error(reason::kStopping, fault_.message()));
}

Pace Scheduler::advance(Time now) {
  Pace pace = Pace::kIdle;
  for (const auto& queue : queues_) {
    if (!closed_.ok()) break;
    const StatusOr<Pace> own = queue->advance(now);
    if (own.ok()) {
      pace = std::max(pace, *own);
    } else {
      lose_device(own.status());
    }
  }
  if (closed_.ok()) return pace;
  for (const auto& queue : queues_) queue->abort(now, fault_.ok() ? closed_ : fault_, closed_);
  return Pace::kIdle;
}

}  // namespace telemat
