#include "server/scheduler/device_queue.h"

#include <algorithm>
#include <array>

#include "server/plan/tiler.h"

namespace telemat {
namespace {

/// A job estimated at less than this share of a slice takes the high-priority stream.
constexpr double kUrgentShare = 1.0 / 40;

/// What one class of jobs, urgent or not, has on the device. Two steps are always allowed, so
/// that the device never waits for the host between them.
struct Backlog {
  std::size_t steps = 0;
  double seconds = 0;

  bool has_room(const Rates& rates) const {
    return steps < 2 || (steps < 256 && seconds < rates.slice_seconds);
  }
};

}  // namespace

StatusOr<std::unique_ptr<DeviceQueue>> DeviceQueue::open(Device& device, std::size_t index,
                                                         const PinnedSizes& pinned) {
  ASSIGN_OR_RETURN(Buffer up, device.allocate_pinned(pinned.transfer_bytes));
  ASSIGN_OR_RETURN(Buffer down, device.allocate_pinned(pinned.transfer_bytes));
  ASSIGN_OR_RETURN(Buffer inlined, device.allocate_pinned(pinned.job_bytes));
  return std::make_unique<DeviceQueue>(device, index,
                                       StagingPool(std::move(up), pinned.transfer_bytes),
                                       StagingPool(std::move(down), pinned.transfer_bytes),
                                       StagingPool(std::move(inlined), pinned.job_bytes));
}

DeviceQueue::DeviceQueue(Device& device, std::size_t index, StagingPool uploads,
                         StagingPool downloads, StagingPool inlined)
    : device_(device),
      index_(index),
      budget_(device.capacity_bytes()),
      inlined_(std::move(inlined)),
      transfers_(device, std::move(uploads), std::move(downloads)) {}

DeviceQueue::~DeviceQueue() { device_.drain(); }

Status DeviceQueue::no_room(const std::string& what, std::size_t size_bytes) const {
  const std::size_t capacity = budget_.capacity_bytes();
  return error(
      reason::kOutOfMemory, what, " needs ", format_bytes(size_bytes), ", and device ", index_,
      " has ", format_bytes(capacity - budget_.used_bytes()), " free of ", format_bytes(capacity),
      size_bytes > capacity ? "; work in smaller parts" : "; release or delete some tensors");
}

StatusOr<ValueRef> DeviceQueue::allocate(const TensorType& type) {
  std::optional<Reservation> reservation = budget_.reserve(allocated_size(type.size_bytes()));
  if (!reservation) return no_room(to_string(type), type.size_bytes());
  Allocation memory{{}, *std::move(reservation)};
  if (type.size_bytes() > 0) {
    ASSIGN_OR_RETURN(memory.buffer, device_.allocate(type.size_bytes()));
  }
  return std::make_shared<Value>(index_, std::move(memory), row_blocks(type));
}

void DeviceQueue::submit(JobRequest request) {
  waiting_.emplace_back(device_, index_, std::move(request));
}

StatusOr<Pace> DeviceQueue::advance(Time now) {
  RETURN_IF_ERROR(transfers_.advance());
  // A job can end with no event to wait for, and so make room for another.
  std::uint64_t finished_before = 0;
  do {
    for (Job& job : running_) RETURN_IF_ERROR(job.retire_steps());
    RETURN_IF_ERROR(admit(now));
    RETURN_IF_ERROR(dispatch(now));
    finished_before = finished_;
    for (auto job = running_.begin(); job != running_.end();) {
      job = job->finished() ? end(running_, job, now) : std::next(job);
    }
  } while (finished_ != finished_before);

  if (compiling_ || std::ranges::any_of(running_, &Job::queued_steps)) return Pace::kWorking;
  return transfers_.queued_copies() > 0 ? Pace::kCopying : Pace::kIdle;
}

DeviceQueue::Jobs::iterator DeviceQueue::end(Jobs& jobs, Jobs::iterator job, Time now) {
  job->answer(now);
  ++finished_;
  return jobs.erase(job);
}

Status DeviceQueue::admit(Time now) {
  compiling_ = false;
  bool blocked = false;  // Once a job waits for memory, none may take memory ahead of it.
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto job = next++;
    ASSIGN_OR_RETURN(const bool prepared, job->prepared());
    compiling_ = compiling_ || !prepared;
    if (!prepared) continue;
    if (job->device_bytes() > budget_.capacity_bytes()) {
      job->fail(no_room("the job", job->device_bytes()));
    } else if (allocated_size(job->pinned_bytes()) > inlined_.tenant_limit_bytes()) {
      job->fail(error(reason::kLimitExceeded, "the job has ", format_bytes(job->pinned_bytes()),
                      " of inline operands and results; upload the operands instead"));
    }
    if (!job->failed()) {
      if (blocked && job->device_bytes() + job->pinned_bytes() > 0) continue;
      if (try_start(*job)) {
        running_.splice(running_.end(), waiting_, job);
        continue;
      }
      if (!running_.empty()) {
        // Memory held for a slow or dead upload may not come back soon, so others need not wait.
        blocked = std::ranges::none_of(running_, &Job::awaits_bytes);
        continue;
      }
      job->fail(no_room("the job", job->device_bytes()));
    }
    end(waiting_, job, now);
  }
  return OkStatus();
}

bool DeviceQueue::try_start(Job& job) {
  std::optional<Reservation> memory = budget_.reserve(job.device_bytes());
  if (!memory) return false;
  std::unique_ptr<Staging> pinned = inlined_.take(job.tenant(), job.pinned_bytes());
  if (pinned == nullptr) return false;
  job.start(*std::move(memory), std::move(pinned), choose_stream(job));
  return true;
}

Stream DeviceQueue::choose_stream(const Job& job) const {
  if (job.estimated_seconds() < device_.rates().slice_seconds * kUrgentShare)
    return Stream::kUrgent;
  std::array<double, kStreamCount> load{};
  for (const Job& other : running_) {
    load.at(static_cast<std::size_t>(other.stream())) += other.estimated_seconds();
  }
  const auto* first = &load[static_cast<std::size_t>(Stream::kCompute0)];
  return static_cast<Stream>(std::min_element(first, load.cend()) - load.cbegin());
}

Status DeviceQueue::dispatch(Time now) {
  std::array<Backlog, 2> backlogs;
  const auto backlog_of = [&](const Job& job) -> Backlog& {
    return backlogs.at(job.stream() == Stream::kUrgent ? 1 : 0);
  };
  for (const Job& job : running_) {
    backlog_of(job).steps += job.queued_steps();
    backlog_of(job).seconds += job.queued_seconds();
  }
  Budget* spare = waiting_.empty() ? &budget_ : nullptr;
  // One step from each job in turn. A job that has had its turn goes to the back.
  for (bool progress = true; progress;) {
    progress = false;
    auto next = running_.begin();
    for (std::size_t left = running_.size(); left > 0; --left) {
      const auto job = next++;
      Backlog& backlog = backlog_of(*job);
      if (!backlog.has_room(device_.rates())) continue;
      const double before = job->queued_seconds();
      ASSIGN_OR_RETURN(const bool queued, job->queue_step(now, spare));
      if (!queued) continue;
      ++backlog.steps;
      backlog.seconds += job->queued_seconds() - before;
      running_.splice(running_.end(), running_, job);
      progress = true;
    }
  }
  return OkStatus();
}

void DeviceQueue::abort(Time now, const Status& running, const Status& waiting) {
  transfers_.abort(waiting);
  for (Job& job : running_) {
    job.fail(running);
    job.answer(now);
  }
  while (!waiting_.empty()) {
    waiting_.front().fail(waiting);
    end(waiting_, waiting_.begin(), now);
  }
}

double DeviceQueue::load_seconds() const {
  double seconds = 0;
  for (const Jobs* jobs : {&waiting_, &running_}) {
    for (const Job& job : *jobs) seconds += job.estimated_seconds();
  }
  return seconds;
}

void DeviceQueue::report(DeviceStatus& status) const {
  status.index = index_;
  status.memory_limit_bytes = budget_.capacity_bytes();
  status.memory_used_bytes = budget_.used_bytes();
  status.pinned_used_bytes = inlined_.used_bytes() + transfers_.pinned_used_bytes();
  status.queued_jobs = waiting_.size();
  status.running_jobs = running_.size();
  status.queued_steps = 0;
  for (const Job& job : running_) status.queued_steps += job.queued_steps();
  status.queued_copies = transfers_.queued_copies();
  status.finished_jobs = finished_;
}

}  // namespace telemat
