// Pipeline: one coroutine reads jobs and feeds them to the engine, and another writes the answers.
#include <google/protobuf/arena.h>

#include "server/engine/admission.h"
#include "server/rpc/call.h"
#include "server/rpc/job_messages.h"
#include "server/rpc/outbox.h"
#include "wire/errors.h"
#include "wire/tensors.h"

namespace telemat::rpc {
namespace {

using OutboxRef = std::shared_ptr<Outbox>;

constexpr std::size_t kMostJobsInAMessage = 16384;
/// A larger message, or one of several jobs, is worth a second thread, for the writer and for other
/// calls.
constexpr std::size_t kSmallMessageBytes = std::size_t{1} << 20;
/// A message of up to this size may always wait.
constexpr std::size_t kUncountedMessageBytes = std::size_t{64} << 10;

using JobList = google::protobuf::RepeatedPtrField<v1::PipelineJob>;

Status too_many_jobs() {
  return error(reason::kLimitExceeded, "a message may have ", kMostJobsInAMessage,
               " jobs, as many cancels and ", kMostReleases, " releases; send them in parts");
}

/// Moves the jobs to `jobs`, since what a job does not know fails only that job.
Status parse_message(const grpc::ByteBuffer& frame, v1::PipelineRequest& request, JobList& jobs) {
  // An empty job is two bytes here, and dozens once it is parsed.
  if (wire::has_more_fields(frame, 2 * kMostJobsInAMessage + kMostReleases)) return too_many_jobs();
  RETURN_IF_ERROR(wire::parse(frame, request));
  if (std::cmp_greater(std::max(request.jobs_size(), request.cancel_size()), kMostJobsInAMessage))
    return too_many_jobs();
  RETURN_IF_ERROR(check_release_count(request.release_size()));
  jobs.Swap(request.mutable_jobs());
  return wire::check_known(request);
}

ParcelRef make_parcel(v1::PipelineJob& job, Time read, Status refusal, const Limits& limits,
                      const OutboxRef& outbox) {
  auto parcel = std::make_shared<Parcel>();
  parcel->order.tag = job.tag();
  refusal.Update(wire::check_known(job));
  // Each job has its own request, or one that waits would hold its whole message.
  const auto request = std::make_shared<v1::ExecuteRequest>();
  request->Swap(job.mutable_execute());
  decode_job(request, std::move(refusal), limits, parcel->order);
  if (job.has_timeout()) decode_deadline(job.timeout(), read, parcel->order);
  // The parcel refers to itself until the engine takes this, or `abandon` drops it.
  parcel->order.done = [outbox, parcel](StatusOr<JobResult> result) {
    parcel->result = std::move(result);
    outbox->post(parcel);
  };
  return parcel;
}

void abandon(std::span<const ParcelRef> parcels) {
  for (const ParcelRef& parcel : parcels) parcel->order.done = nullptr;
}

/// Turns the jobs that the engine has not taken into refusals, which keep only their outputs.
Status shed_jobs(std::span<JobOrder* const> orders, JobList::iterator next, JobList::iterator end) {
  Status busy = error(reason::kBusy, "the job had to wait for room in the queue, and too many ",
                      "bytes are waiting already (--max-queued-bytes); try again soon");
  for (JobOrder* order : orders) {
    order->refusal.Update(busy);
    order->program = {{}, {}, std::move(order->program.outputs), {}, order->program.explain};
  }
  for (; next != end; ++next) {
    v1::Program whole;
    whole.Swap(next->mutable_execute()->mutable_program());
    next->mutable_execute()->mutable_program()->mutable_outputs()->Swap(whole.mutable_outputs());
  }
  return busy;
}

/// Hands the jobs of one message to the engine as the window and the queue allow.
Task feed_jobs(Call& call, const Sender& sender, const FlowRef& flow, const OutboxRef& outbox,
               JobList& jobs, std::size_t message_bytes) {
  Jobs& engine = call.engine().jobs();
  const Time read = Clock::now();
  std::vector<ParcelRef> parcels;
  std::vector<JobOrder*> orders;
  auto next = jobs.begin();
  Windows::Hold hold;
  Status refusal;
  const auto hold_or_shed = [&] {
    if (message_bytes <= kUncountedMessageBytes || hold != nullptr || !refusal.ok()) return;
    hold = call.windows().hold(sender.tenant, message_bytes);
    if (hold == nullptr) refusal = shed_jobs(orders, next, jobs.end());
  };
  while (next != jobs.end() || !parcels.empty()) {
    Pending<Outbox::Room> window = outbox->room();
    if (!window.await_ready()) hold_or_shed();
    CO_ASSIGN_OR_RETURN(const Outbox::Room room, co_await window);
    if (room.jobs == 0) {
      abandon(parcels);
      engine.feed(sender, flow, {}, 0);
      co_return error(reason::kCallCancelled, "the call is ending");
    }
    while (next != jobs.end() && parcels.size() < room.jobs) {
      orders.push_back(
          &parcels
               .emplace_back(make_parcel(*next++, read, refusal, call.engine().limits(), outbox))
               ->order);
    }
    const auto taken = static_cast<std::ptrdiff_t>(engine.feed(
        sender, flow, std::span{orders}.first(std::min(orders.size(), room.jobs)), room.bytes));
    outbox->taken(std::span{parcels}.first(taken));
    parcels.erase(parcels.begin(), parcels.begin() + taken);
    orders.erase(orders.begin(), orders.begin() + taken);
    if (taken > 0) continue;
    hold_or_shed();
    if (!refusal.ok()) continue;
    Pending<bool> queue = call.pending<bool>();
    engine.await_room(sender.tenant, flow, orders, queue.completion());
    const StatusOr<bool> woken = co_await queue;
    CO_RETURN_IF_ERROR(woken.status());
  }
  co_return OkStatus();
}

Task read_jobs(Call& call, const FlowRef& flow, const OutboxRef& outbox) {
  const Sender sender{call.tenant(), call.context().peer()};
  Crew::Claim claim;
  while (true) {
    grpc::ByteBuffer frame;
    const bool arrived = co_await call.read_whenever(frame);
    if (!arrived) co_return OkStatus();
    call.crew().expect_jobs();
    call.crew().claim(claim, frame.Length() > kSmallMessageBytes ? 2 : 1);
    v1::PipelineRequest request;
    JobList jobs;
    CO_RETURN_IF_ERROR(parse_message(frame, request, jobs));
    const std::size_t message_bytes = frame.Length();
    frame.Clear();
    if (jobs.size() > 1) call.crew().claim(claim, 2);
    if (const auto& tags = request.cancel(); !tags.empty()) {
      call.engine().jobs().cancel_tags(flow, {tags.begin(), tags.end()});
    }
    const Status fed = co_await feed_jobs(call, sender, flow, outbox, jobs, message_bytes);
    CO_RETURN_IF_ERROR(fed);
    if (request.release().empty()) continue;
    std::vector<LeasedId> ids;
    for (const v1::LeasedId& id : request.release()) ids.push_back(wire::decode(id));
    call.engine().jobs().release(sender.tenant, ids);
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
Detached run_reader(Call& call, FlowRef flow, OutboxRef outbox) {
  const Status status = co_await read_jobs(call, flow, outbox);
  outbox->reader_left(status);
}

grpc::ByteBuffer frame_of(std::span<const ParcelRef> parcels, const std::string& instance) {
  google::protobuf::Arena arena;
  auto& response = *google::protobuf::Arena::Create<v1::PipelineResponse>(&arena);
  response.set_instance(instance);
  for (const ParcelRef& parcel : parcels) {
    v1::PipelineReply& reply = *response.add_replies();
    reply.set_tag(parcel->order.tag);
    if (parcel->result.ok()) {
      encode_result(*parcel->result, *reply.mutable_execute());
    } else {
      wire::encode(parcel->result.status(), instance, *reply.mutable_error());
    }
  }
  return wire::serialize(response);
}

}  // namespace

Task pipeline(Call& call) {
  const auto outbox =
      std::make_shared<Outbox>(call.queue(), call.windows().share_of(call.tenant()));
  const auto flow = std::make_shared<JobFlow>();
  const auto break_off = [&jobs = call.engine().jobs(), flow, outbox] {
    outbox->close(error(reason::kCallCancelled, "the pipeline's reader went away"));
    jobs.end_flow(flow);
  };
  call.on_cancel(break_off);
  call.on_drain([outbox] { outbox->close(error(reason::kStopping, "the server is stopping")); });
  run_reader(call, flow, outbox);
  for (bool open = true;;) {
    Pending<bool> answers = outbox->answers();
    const StatusOr<bool> light = co_await answers;
    CO_RETURN_IF_ERROR(light.status());
    const std::vector<ParcelRef> parcels = outbox->take_message();
    if (parcels.empty()) break;
    if (open) {
      call.crew().expect_jobs();
      const grpc::ByteBuffer frame = frame_of(parcels, call.engine().instance());
      open = co_await call.write(frame);
      call.await_engine();
      if (!open) break_off();
    }
    outbox->written(parcels);
  }
  // This ends the read, if one is still waiting.
  const Status status = co_await call.finish(outbox->ending());
  Pending<bool> reader = outbox->reader_gone();
  const StatusOr<bool> gone = co_await reader;
  co_return gone.ok() ? status : gone.status();
}

}  // namespace telemat::rpc
