#include "server/scheduler/job.h"

#include <algorithm>
#include <cstring>

namespace telemat {
namespace {

constexpr std::size_t kPinnedAlignment = 16;

/// The device bytes that a copy step moves.
const Region& copied(const Step& step) { return step.write ? *step.write : step.reads.front(); }

/// Separates a lost device, which is returned, from a failure of this job alone.
Status unless_fault(const Status& status, Status& job_failure) {
  if (has_reason(status, reason::kDeviceFault)) return status;
  job_failure.Update(status);
  return OkStatus();
}

}  // namespace

Job::Job(Device& device, std::size_t device_index, JobRequest request)
    : device_(device),
      device_index_(device_index),
      request_(std::move(request)),
      buffers_(request_.plan.buffers.size()),
      uses_left_(request_.plan.buffers.size()) {
  for (const Step& step : request_.plan.steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    launchables_.push_back(launch != nullptr ? device_.prepare(*launch, tenant()) : nullptr);
    pinned_offsets_.push_back(pinned_bytes_);
    if (launch == nullptr) {
      pinned_bytes_ += (copied(step).bytes.size_bytes + kPinnedAlignment - 1) & -kPinnedAlignment;
    }
    for (const Region& read : step.reads) ++uses_left_[read.buffer];
    if (step.write) ++uses_left_[step.write->buffer];
  }
}

StatusOr<bool> Job::prepared() {
  for (; prepared_steps_ < launchables_.size() && !failed(); ++prepared_steps_) {
    Launchable* launchable = launchables_[prepared_steps_].get();
    if (launchable == nullptr) continue;
    const StatusOr<bool> ready = launchable->ready();
    RETURN_IF_ERROR(unless_fault(ready.status(), failure_));
    if (failed()) break;
    if (!*ready) return false;
    scratch_bytes_ = std::max(scratch_bytes_, launchable->scratch_bytes());
    if (std::ranges::count(report_.methods, launchable->method()) == 0) {
      report_.methods.emplace_back(launchable->method());
    }
  }
  return true;
}

std::size_t Job::device_bytes() const {
  return request_.plan.peak_bytes + allocated_size(scratch_bytes_);
}

void Job::start(Reservation memory, std::unique_ptr<Staging> pinned, Stream compute) {
  unspent_ = std::move(memory);
  pinned_ = std::move(pinned);
  compute_ = compute;
  // The launches share one stream, so they can share one scratch buffer.
  if (scratch_bytes_ > 0) fail(allocate(scratch_bytes_, scratch_));
}

const ValueRef* Job::resident(BufferId buffer) const {
  const std::optional<std::size_t>& input = request_.plan.buffers[buffer].resident_input;
  return input ? &std::get<ValueRef>(request_.inputs[*input]) : nullptr;
}

std::byte* Job::address(BufferId buffer) const {
  const ValueRef* value = resident(buffer);
  return value != nullptr ? (*value)->data() : buffers_[buffer].buffer.get();
}

bool Job::inputs_present(const Step& step) {
  return std::ranges::all_of(step.reads, [&](const Region& read) {
    const ValueRef* value = resident(read.buffer);
    if (value == nullptr) return true;
    fail((*value)->failure());
    return (*value)->present(read.bytes);
  });
}

Status Job::allocate(std::size_t size_bytes, Allocation& into) {
  ASSIGN_OR_RETURN(into.buffer, device_.allocate(size_bytes));
  into.reservation = unspent_.split(allocated_size(size_bytes));
  return OkStatus();
}

StatusOr<bool> Job::allocate(BufferId buffer, Budget* spare) {
  if (buffers_[buffer].buffer != nullptr) return true;
  const std::size_t size = request_.plan.buffers[buffer].size_bytes;
  if (allocated_size(size) > unspent_.bytes()) {
    auto more =
        spare != nullptr ? spare->reserve(allocated_size(size) - unspent_.bytes()) : std::nullopt;
    if (!more) return false;
    unspent_.merge(*std::move(more));
  }
  RETURN_IF_ERROR(unless_fault(allocate(size, buffers_[buffer]), failure_));
  return !failed();
}

StatusOr<bool> Job::queue_step(Time now, Budget* spare) {
  const StepId id = retired_ + queued_.size();
  if (id == request_.plan.steps.size()) return false;
  const Step& step = request_.plan.steps[id];
  if (!inputs_present(step) || failed()) return false;
  if (step.write) {
    ASSIGN_OR_RETURN(const bool allocated, allocate(step.write->buffer, spare));
    if (!allocated) return false;
  }
  if (!started_) started_ = now;

  const Stream stream = std::visit(Overloaded{[](const CopyIn&) { return Stream::kUpload; },
                                              [](const CopyOut&) { return Stream::kDownload; },
                                              [&](const Launch&) { return compute_; }},
                                   step.action);
  for (const StepId earlier : step.after) {
    if (earlier >= retired_ && queued_[earlier - retired_].stream != stream) {
      RETURN_IF_ERROR(device_.wait(stream, *queued_[earlier - retired_].end));
    }
  }
  if (const auto* copy = std::get_if<CopyIn>(&step.action)) {
    const auto bytes = std::get<InlineTensor>(request_.inputs[copy->input]).bytes;
    std::memcpy(&pinned_->bytes()[pinned_offsets_[id]], bytes.data(), bytes.size());
  }
  QueuedStep& queued = queued_.emplace_back(QueuedStep{stream});
  queued_seconds_ += step.seconds;
  ASSIGN_OR_RETURN(queued.start, device_.record(stream));
  RETURN_IF_ERROR(unless_fault(run(id, stream), failure_));
  ASSIGN_OR_RETURN(queued.end, device_.record(stream));
  return true;
}

Status Job::run(StepId id, Stream stream) {
  const Step& step = request_.plan.steps[id];
  if (launchables_[id] == nullptr) {
    std::byte* host = &pinned_->bytes()[pinned_offsets_[id]];
    std::byte* device = address(copied(step).buffer);
    const std::size_t size = copied(step).bytes.size_bytes;
    return step.write ? device_.copy(stream, device, host, size)
                      : device_.copy(stream, host, device, size);
  }
  std::vector<const std::byte*> inputs;
  inputs.reserve(step.reads.size());
  for (const Region& read : step.reads) inputs.push_back(address(read.buffer));
  return launchables_[id]->run(stream,
                               {inputs, address(step.write->buffer), scratch_.buffer.get()});
}

Status Job::retire_steps() {
  for (; !queued_.empty(); queued_.pop_front(), ++retired_) {
    const QueuedStep& queued = queued_.front();
    ASSIGN_OR_RETURN(const bool reached, queued.end->reached());
    if (!reached) return OkStatus();
    const Step& step = request_.plan.steps[retired_];
    (queued.stream == compute_ ? report_.compute_seconds : report_.transfer_seconds) +=
        queued.end->seconds_since(*queued.start);
    queued_seconds_ -= step.seconds;
    for (const Region& read : step.reads) release(read);
    if (step.write) release(*step.write);
  }
  queued_seconds_ = 0;
  return OkStatus();
}

void Job::release(const Region& region) {
  if (--uses_left_[region.buffer] > 0 || request_.plan.buffers[region.buffer].kept) return;
  Allocation freed = std::move(buffers_[region.buffer]);
  unspent_.merge(std::move(freed.reservation));
}

bool Job::awaits_bytes() const {
  return std::ranges::any_of(request_.inputs, [](const JobRequest::Input& input) {
    const auto* value = std::get_if<ValueRef>(&input);
    return value != nullptr && !(*value)->whole();
  });
}

bool Job::finished() {
  if (!queued_.empty()) return false;
  for (const JobRequest::Input& input : request_.inputs) {
    if (const auto* value = std::get_if<ValueRef>(&input)) fail((*value)->failure());
  }
  return failed() || (!awaits_bytes() && retired_ == request_.plan.steps.size());
}

JobOutcome Job::outcome(Time now) {
  const Plan& plan = request_.plan;
  JobOutcome outcome{std::vector<JobOutcome::Output>(plan.outputs.size()), std::move(report_)};
  outcome.report.device = device_index_;
  outcome.report.queue_seconds = to_seconds(started_.value_or(now) - request_.accepted);
  std::vector<ValueRef> values(plan.buffers.size());
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    const BufferId buffer = plan.outputs[i];
    if (const ValueRef* input = resident(buffer)) {
      values[buffer] = *input;
    } else if (plan.buffers[buffer].kept && values[buffer] == nullptr) {
      values[buffer] = std::make_shared<Value>(device_index_, std::move(buffers_[buffer]),
                                               plan.buffers[buffer].size_bytes);
    }
    outcome.outputs[i].value = values[buffer];
  }
  for (StepId id = 0; id < plan.steps.size(); ++id) {
    if (const auto* copy = std::get_if<CopyOut>(&plan.steps[id].action)) {
      outcome.outputs[copy->output].bytes = std::make_shared<std::string>(
          reinterpret_cast<const char*>(&pinned_->bytes()[pinned_offsets_[id]]),
          copied(plan.steps[id]).bytes.size_bytes);
    }
  }
  return outcome;
}

void Job::answer(Time now) {
  const Completion<JobOutcome> done = std::exchange(request_.done, nullptr);
  if (!done) return;
  if (failed()) return done(failure_);
  done(outcome(now));
}

}  // namespace telemat
