// How jobs come in and leave. job_stops.cc and job_desk.cc have the rest of Jobs.
#include "server/engine/jobs.h"

#include <algorithm>
#include <future>

#include "server/engine/admission.h"
#include "server/engine/bindings.h"
#include "server/engine/job_summary.h"

namespace telemat {
namespace {

/// After this, a stream lets go of the lock before its next job.
constexpr std::chrono::milliseconds kLongestFeed{1};
constexpr std::size_t kReleasesInATurn = 1024;

}  // namespace

Jobs::Jobs(EngineState& state)
    : state_(state),
      recipes_(state.limits.max_kernels, state.devices.size()),
      room_(state.limits),
      table_(state.limits, state.devices.size()),
      waits_(state.loop, table_, state.limits.several_tenants),
      runner_(state, recipes_, room_,
              [this](JobRecord& job, const StatusOr<JobResult>& result) { retire(job, result); }) {}

JobNumber Jobs::execute(const Sender& sender, JobOrder order) {
  const Loop::Turn turn(state_.loop);
  return take(sender, nullptr, order);
}

std::size_t Jobs::feed(const Sender& sender, const FlowRef& flow, std::span<JobOrder* const> orders,
                       std::size_t room_bytes) {
  const Loop::Turn turn(state_.loop, Loop::Turn::Kind::kFeeding);
  room_.reconsider();  // It may leave some of what it was woken for.
  if (flow->ended) return 0;
  std::size_t taken = 0;
  for (std::size_t weight = 0; taken < orders.size() && weight < room_bytes; ++taken) {
    JobOrder& order = *orders[taken];
    const bool refused = !state_.accepting.ok() || !order.refusal.ok();
    if (!refused && room_.must_wait(sender.tenant, *flow, queued_size(order.program))) break;
    if (taken > 0 && Clock::now() > state_.loop.now() + kLongestFeed) break;
    take(sender, flow, order);
    weight += order.weight_bytes;
  }
  return taken;
}

void Jobs::await_room(const Tenant& tenant, const FlowRef& flow, std::span<JobOrder* const> orders,
                      Completion<bool> done) {
  const Loop::Turn turn(state_.loop);
  if (flow->ended) return state_.loop.complete(std::move(done), true);
  room_.add_feeder({tenant, flow, orders.size(), queued_size(orders[0]->program), std::move(done)});
}

void Jobs::release(const Tenant& tenant, std::span<const LeasedId> ids) {
  for (std::size_t at = 0; at < ids.size();) {
    const Loop::Turn turn(state_.loop);
    for (const std::size_t end = std::min(at + kReleasesInATurn, ids.size()); at < end; ++at) {
      state_.leases.release(tenant, ids[at], state_.loop.now()).IgnoreError();
    }
  }
}

JobNumber Jobs::take(const Sender& sender, const FlowRef& flow, JobOrder& order) {
  Completion<JobResult> done = std::exchange(order.done, nullptr);
  const StatusOr<RecordRef> job = admit(sender, flow, order);
  if (!job.ok()) {
    state_.loop.complete(std::move(done), job.status());
    return 0;
  }
  (*job)->done = std::move(done);
  begin(*job);
  return (*job)->number;
}

StatusOr<RecordRef> Jobs::admit(const Sender& sender, const FlowRef& flow, JobOrder& order) {
  const Time now = state_.loop.now();
  for (const LeasedId& id : order.release) {
    state_.leases.release(sender.tenant, id, now).IgnoreError();
  }
  auto job = std::make_shared<JobRecord>(
      JobRecord{sender, std::move(order.program), nullptr, now, flow, order.deadline, order.tag});
  job->queued_bytes = queued_size(job->program);
  if (Status status = order.refusal.ok() ? accept(*job) : order.refusal; !status.ok()) {
    if (!job->program.explain) fail_outputs(state_, sender.tenant, job->program.outputs, status);
    log_.refused(*job, status);
    return status;
  }
  order.weight_bytes =
      job->queued_bytes + (job->program.explain ? kMaxReplyBytes : *job->recipe->reply_bytes);
  room_.enter(*job);
  table_.add(job);
  log_.accepted(*job);
  if (profiler_.listens()) {
    job->profiled_range = profiler_.begin(table_.id_of(job->number) + " " + summary_of(*job));
  }
  return job;
}

Status Jobs::accept(JobRecord& job) {
  RETURN_IF_ERROR(state_.accepting);
  RETURN_IF_ERROR(check_size(job.program, state_.limits));
  RETURN_IF_ERROR(check_priority(job.program.priority));
  RETURN_IF_ERROR(state_.scheduler->check_device(job.program.device));
  RETURN_IF_ERROR(room_.check(job));
  ASSIGN_OR_RETURN(std::vector<ValueType> inputs, look_up_inputs(state_, job));
  ASSIGN_OR_RETURN(job.recipe, recipes_.check(job.sender.tenant, job.program, std::move(inputs)));
  RETURN_IF_ERROR(job.recipe->reply_bytes.status());
  return link_to_store(state_, job);
}

void Jobs::begin(const RecordRef& job) {
  if (job->deadline != Time::max()) {
    deadlines_.emplace_hint(deadlines_.end(), std::pair{job->deadline, job->number}, job.get());
  }
  // One that is late already is not even planned: the advance stops it.
  if (job->deadline > state_.loop.now()) runner_.begin(job);
}

void Jobs::retire(JobRecord& job, const StatusOr<JobResult>& result) {
  room_.leave(job);
  if (job.deadline != Time::max()) deadlines_.erase({job.deadline, job.number});
  unattended_.erase(job.number);
  if (profiler_.listens()) profiler_.end(job.profiled_range);
  const Time now = state_.loop.now();
  log_.ended(job, result,
             job.submitted ? table_.view(job.sender.tenant, job.number, now).info.id : "", now);
  if (const std::optional<JobView> last = table_.end(job, result, now)) {
    waits_.job_ended(job.number, *last);
  }
  if (size() > 0) return;
  for (Completion<bool>& done : std::exchange(on_idle_, {})) {
    state_.loop.complete(std::move(done), true);
  }
}

std::vector<RecentJob> Jobs::recent(const Caller& caller) const {
  return log_.recent(caller, state_.loop.now(),
                     [this](JobNumber number) { return table_.id_of(number); });
}

void Jobs::advance() {
  stop_unwanted();
  waits_.expire();
  table_.expire(state_.loop.now());
  runner_.advance();
  if (!state_.accepting.ok()) room_.dismiss_feeders(state_.loop, nullptr);
  room_.wake_feeders(state_.loop);
}

bool Jobs::drain(Time deadline) {
  const auto idle = std::make_shared<std::promise<void>>();
  const std::future<void> future = idle->get_future();
  {
    const Loop::Turn turn(state_.loop);
    if (size() == 0) return true;
    on_idle_.emplace_back([idle](const StatusOr<bool>&) { idle->set_value(); });
  }
  return future.wait_until(deadline) == std::future_status::ready;
}

}  // namespace telemat
