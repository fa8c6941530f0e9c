#include "server/scheduler/job.h"

#include <algorithm>
#include <cstring>

#include "core/limbs.h"

namespace telemat {
namespace {

constexpr std::size_t kLongestOwnCopyBytes = std::size_t{64} << 10;

/// Null for the steps that no backlog limits: they are small, and bounded by their pinned memory.
Backlog* backlog_of(Lane& lane, const Step& step) {
  if (std::holds_alternative<Launch>(step.action)) return &lane.launches;
  return std::holds_alternative<CopyAcross>(step.action) ? &lane.peer_copies : nullptr;
}

}  // namespace

std::size_t Lane::queued_steps() const {
  std::size_t count = 0;
  for (const auto& kind : queued) count += kind.size();
  return count;
}

Job::Job(Fleet& fleet, JobRequest request, PlanRef plan, Ticket ticket)
    : fleet_(fleet),
      request_(std::move(request)),
      account_(fleet.accounts.of(request_.sender.tenant)),
      connection_(account_.connection(request_.sender.connection)),
      prepared_(std::move(plan)),
      plan_(prepared_->plan()),
      ticket_(std::move(ticket)),
      progress_(plan_.steps.size()),
      memory_(fleet, *prepared_, request_, account_) {
  report_.plan_reused = !prepared_->prepare(fleet, request_.sender);
  for (DeviceState& state : fleet.devices) {
    const std::vector<StepId>& steps = prepared_->steps_on(state.index);
    if (steps.empty() && state.index != plan_.home) continue;
    const std::size_t nanoseconds = prepared_->nanoseconds_on(state.index);
    lanes_.push_back({.state = state,
                      .share = state.shares.of(account_),
                      .load = state.load.reserve(nanoseconds).value(),
                      .steps = steps});
  }
}

/// Separates a lost device, which is returned, from a failure of this job alone.
Status Job::unless_fault(const Status& status) {
  if (has_reason(status, reason::kDeviceFault)) return status;
  fail(status);
  return OkStatus();
}

StatusOr<bool> Job::prepared() {
  if (failed()) return true;
  const StatusOr<bool> ready = prepared_->ready(explains());
  RETURN_IF_ERROR(unless_fault(ready.status()));
  return ready.value_or(true);
}

bool Job::inputs_placed() {
  for (; placed_inputs_ < request_.inputs.size(); ++placed_inputs_) {
    const Value* value = request_.resident(placed_inputs_);
    if (value == nullptr || value->has_memory()) continue;
    fail_with_inputs();
    return failed();
  }
  return true;
}

StatusOr<bool> Job::start(Replicas& replicas) {
  std::unique_ptr<Staging> pinned =
      fleet_.devices[plan_.home].inlined.take(request_.sender.tenant, pinned_bytes());
  const auto results = ticket_.replica ? &DeviceState::replicas : &DeviceState::tensors;
  const bool stalls = !memory_.inputs().empty() && awaits_bytes();
  if (pinned == nullptr ||
      !memory_.reserve(replicas, results, stalls ? Value::Use::kFirm : Value::Use::kBrief)) {
    return false;
  }
  turn_.reset();
  if (request_.signals != nullptr) request_.signals->running = true;
  pinned_ = std::move(pinned);
  memory_.use_pinned(pinned_at(0));
  std::ranges::fill(marks(), std::byte{});
  stage_operands();
  RETURN_IF_ERROR(unless_fault(memory_.allocate_scratch()));
  return true;
}

std::span<std::byte> Job::marks() const {
  const std::optional<std::size_t> offset = prepared_->marks_offset();
  return offset ? std::span{pinned_at(*offset), kLimbMethods.size()} : std::span<std::byte>{};
}

void Job::stage_operands() {
  std::vector<std::pair<std::byte*, InlineTensor>> copies;
  for (const auto& [input, offset] : prepared_->operand_offsets()) {
    auto* parts = std::get_if<JobRequest::Gathered>(&request_.inputs[input]);
    std::byte* to = pinned_at(offset);
    for (InlineTensor& part : parts != nullptr
                                  ? std::span{*parts}
                                  : std::span{&std::get<InlineTensor>(request_.inputs[input]), 1}) {
      to += copies.emplace_back(to, std::move(part)).second.bytes.size();
    }
  }
  auto copy_all = [copies = std::move(copies)] {
    for (const auto& [to, part] : copies) std::ranges::copy(part.bytes, to);
  };
  if (!request_.delegate || prepared_->operand_bytes() <= kLongestOwnCopyBytes) return copy_all();
  staging_ = std::make_shared<std::atomic<bool>>(true);
  request_.delegate([copy_all = std::move(copy_all), staging = staging_] {
    copy_all();
    *staging = false;
  });
}

const Step* Job::next_step(const Lane& lane) {
  if (lane.next == lane.steps.size() || failed() || is_staging()) return nullptr;
  const Step& step = plan_.steps[lane.steps[lane.next]];
  // Waiting on an event that is not yet recorded would do nothing.
  if (!std::ranges::all_of(step.after, [&](StepId id) { return progress_[id].begun; }))
    return nullptr;
  for (const Region& read : step.reads) {
    const StatusOr<bool> present = memory_.present(read);
    fail(present.status());
    if (!present.value_or(false)) return nullptr;
  }
  return &step;
}

Stream Job::stream_of(const Step& step) const {
  const auto compute = [&](const Launch&) {
    return std::ranges::find(lanes_, step.device, [](const Lane& lane) { return lane.state.index; })
        ->compute;
  };
  return std::visit(Overloaded{[](const CopyIn&) { return Stream::kUpload; },
                               [](const CopyOut&) { return Stream::kDownload; },
                               [](const CopyAcross&) { return Stream::kPeer; }, compute},
                    step.action);
}

Status Job::wait_for_writers(const Step& step) {
  for (const StepId id : step.after) {
    const Event* end = progress_[id].end.get();
    if (end == nullptr) continue;
    const Step& writer = plan_.steps[id];
    if (std::holds_alternative<CopyAcross>(step.action)) {
      RETURN_IF_ERROR(fleet_.links.wait(writer.device, step.device, *end));
    } else if (writer.action.index() != step.action.index()) {
      RETURN_IF_ERROR(fleet_.devices[step.device].device.wait(stream_of(step), *end));
    }
  }
  return OkStatus();
}

StatusOr<bool> Job::queue_step(Lane& lane, Time now, bool more) {
  const StepId id = lane.steps[lane.next];
  const Step& step = plan_.steps[id];
  if (step.write) {
    const StatusOr<bool> allocated = memory_.allocate(step.write->buffer, more);
    RETURN_IF_ERROR(unless_fault(allocated.status()));
    if (!allocated.value_or(false)) return false;
  }
  if (!started_) started_ = now;
  RETURN_IF_ERROR(wait_for_writers(step));

  ++lane.next;
  ++queued_;
  progress_[id].begun = true;
  if (Backlog* backlog = backlog_of(lane, step)) {
    ++backlog->steps;
    backlog->seconds += step.seconds;
  }
  Lane::Queued& queued = lane.queued.at(step.action.index()).emplace_back(Lane::Queued{id});
  ASSIGN_OR_RETURN(queued.start, lane.state.device.record(stream_of(step)));
  RETURN_IF_ERROR(unless_fault(run(id)));
  ASSIGN_OR_RETURN(progress_[id].end, lane.state.device.record(stream_of(step)));
  return true;
}

Status Job::run(StepId id) {
  const Step& step = plan_.steps[id];
  Device& device = fleet_.devices[step.device].device;
  const Stream stream = stream_of(step);
  const auto at = [&](const Region& region) {
    return memory_.address(region.buffer) + region.bytes.offset;
  };
  const auto host = [&] { return pinned_at(prepared_->step_offset(id)); };
  return std::visit(
      Overloaded{
          [&](const CopyIn&) {
            return device.copy(stream, at(*step.write), host(), step.write->bytes.size_bytes);
          },
          [&](const CopyOut&) {
            return device.copy(stream, host(), at(step.reads[0]), step.reads[0].bytes.size_bytes);
          },
          [&](const CopyAcross&) {
            const Region& from = step.reads[0];
            return fleet_.links.copy(plan_.buffers[from.buffer].device, at(from), step.device,
                                     at(*step.write), from.bytes.size_bytes);
          },
          [&](const Launch& launch) {
            std::vector<const std::byte*> inputs(launch.inputs.size());
            for (std::size_t i = 0, read = 0; i < inputs.size(); ++i) {
              if (launch.inputs[i].role == Role::kPositions) continue;
              inputs[i] = memory_.address(step.reads[read++].buffer);
            }
            return prepared_->launchable(id)->run(
                stream, {inputs, memory_.address(step.write->buffer), memory_.scratch(step.device),
                         marks().data()});
          }},
      step.action);
}

Status Job::retire_steps() {
  if (!has_queued_steps()) return OkStatus();
  for (Lane& lane : lanes_) {
    for (std::list<Lane::Queued>& kind : lane.queued) {
      for (; !kind.empty(); kind.pop_front()) {
        ASSIGN_OR_RETURN(const bool reached, progress_[kind.front().id].end->reached());
        if (!reached) break;
        retire(lane, kind.front());
      }
    }
  }
  return OkStatus();
}

void Job::retire(Lane& lane, const Lane::Queued& queued) {
  const Step& step = plan_.steps[queued.id];
  std::unique_ptr<Event> end = std::move(progress_[queued.id].end);
  const double seconds = end->seconds_since(*queued.start);
  if (std::holds_alternative<Launch>(step.action)) {
    lane.compute_seconds += seconds;
    if (lane.compute == Stream::kUrgent) {
      lane.state.shares.retired_urgent(lane.share, step.seconds, seconds);
    } else {
      lane.state.shares.retired(lane.share, step.seconds, seconds, std::move(end));
    }
  } else {
    lane.transfer_seconds += seconds;
  }
  stall_ = {};
  if (Backlog* backlog = backlog_of(lane, step)) {
    backlog->seconds = --backlog->steps == 0 ? 0 : backlog->seconds - step.seconds;
  }
  if (const auto* copy = std::get_if<CopyOut>(&step.action); copy != nullptr && copy->check) {
    std::int64_t greatest = 0;
    std::memcpy(&greatest, pinned_at(prepared_->step_offset(queued.id)), sizeof greatest);
    fail(plan_.checks[*copy->check].verdict(greatest));
  }
  lane.load.split(estimated_nanoseconds(step));
  --queued_;
  ++retired_;
  for (const Region& read : step.reads) {
    if (const std::size_t source = plan_.buffers[read.buffer].device; source != step.device) {
      fleet_.links.count(source, step.device, read.bytes.size_bytes);
      report_.peer_bytes += read.bytes.size_bytes;
    }
    memory_.release(read);
  }
  if (step.write) memory_.release(*step.write);
  if (step.settled_bytes > 0 && request_.show && !failed()) show_rows(step);
}

bool Job::involves(std::size_t device) const {
  const auto holds = [&](const JobRequest::Input& input) {
    const auto* value = std::get_if<ValueRef>(&input);
    return value != nullptr && std::ranges::count((*value)->extents(), device, &Extent::device) > 0;
  };
  return plan_.demands[device].seconds > 0 || std::ranges::any_of(request_.inputs, holds);
}

bool Job::awaits_bytes() const {
  if (inputs_whole_) return false;
  inputs_whole_ = std::ranges::none_of(request_.inputs, [](const JobRequest::Input& input) {
    const auto* value = std::get_if<ValueRef>(&input);
    return value != nullptr && !(*value)->whole();
  });
  return !inputs_whole_;
}

void Job::fail_with_inputs() {
  if (!awaits_bytes()) return;
  for (const JobRequest::Input& input : request_.inputs) {
    if (const auto* value = std::get_if<ValueRef>(&input)) fail((*value)->failure());
  }
}

bool Job::finished() {
  if (has_queued_steps() || is_staging()) return false;
  fail_with_inputs();
  return failed() || (!awaits_bytes() && retired_ == plan_.steps.size());
}

}  // namespace telemat
