// What the thread that drives a Pipeline does.
#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "client/src/brief_lock.h"
#include "client/src/outcome.h"
#include "client/src/pipeline.h"
#include "client/src/retry.h"
#include "client/src/stack_message.h"
#include "telemat/v1/compute_service.pb.h"
#include "wire/frames.h"
#include "wire/programs.h"

namespace telemat::detail {
namespace {

/// Between the calls that try to take lasting jobs to a server which cannot be reached.
constexpr std::chrono::milliseconds kReopenPause{50};

bool next_event(grpc::CompletionQueue& queue, Time until, Time poll_until, void*& tag, bool& ok) {
  const auto next = [&](const auto& deadline) {
    return queue.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT;
  };
  const gpr_timespec at_once = gpr_time_0(GPR_CLOCK_MONOTONIC);
  // One thread at a time, or many callers would take all the cores.
  static std::mutex turn;
  if (Clock::now() < poll_until && turn.try_lock()) {
    const std::scoped_lock lock(std::adopt_lock, turn);
    while (Clock::now() < poll_until) {
      if (next(at_once)) return true;
    }
  }
  if (until == Time::max()) return queue.Next(&tag, &ok);
  const Time now = Clock::now();
  if (until <= now) return next(at_once);
  // The cap keeps the sum from overflowing. A waiter that is woken early waits again.
  return next(std::chrono::system_clock::now() +
              std::min<Duration>(until - now, std::chrono::hours{1}));
}

void conclude(Ticket& ticket, Status status) {
  if (ticket.done) return;
  if (!status.ok()) ticket.failed_at = Clock::now();
  // One that is spread has had its second tries.
  ticket.status = ticket.spread && !status.ok() ? as_final(std::move(status)) : std::move(status);
  ticket.done = true;
}

/// Each spread job takes one of a server's places for pipelines, so it may be refused as BUSY.
bool may_go_elsewhere(const Ticket& ticket, const Status& failure) {
  return ticket.spread && (absl::IsUnavailable(failure) || has_reason(failure, reason::kBusy));
}

/// Whether the job, if it were sent again, could read what a later job has written.
bool precedes_write(const Ticket& ticket, std::uint64_t write_tag) {
  return ticket.reads_name && write_tag > ticket.tag;
}

}  // namespace

bool Pipeline::drive(Lock& lock, Time until, Time poll_until) {
  driving_ = true;
  lock.unlock();
  void* tag = nullptr;
  bool ok = false;
  const bool came = next_event(queue_, until, poll_until, tag, ok);
  const auto* event = came && tag != &kick_ ? static_cast<PipelineCall::Event*>(tag) : nullptr;
  if (event != nullptr && event->step == PipelineCall::Step::kRead && ok) {
    receive(lock, *event->call);
  } else {
    lock_briefly(lock);
    if (event != nullptr) advance(*event->call, event->step, ok);
    if (event == nullptr && came) kick_.reset();
  }
  write_due(lock);
  wake(lock);
  driving_ = false;
  return came;
}

void Pipeline::receive(Lock& lock, PipelineCall& call) {
  StackMessage<v1::PipelineResponse, 16384> response;
  const Status parsed = wire::parse(call.take_message(), *response);
  const Time now = Clock::now();
  lock_briefly(lock);
  if (!parsed.ok()) return call.cancel(error(reason::kInternalError, "a reply is malformed"));

  struct Answered {
    TicketRef ticket;
    v1::PipelineReply* reply;
    Status status{};
  };
  absl::InlinedVector<Answered, 32> answered;
  for (v1::PipelineReply& reply : *response->mutable_replies()) {
    if (TicketRef ticket = remove(call, reply.tag()))
      answered.push_back({std::move(ticket), &reply});
  }
  call.note_answers(now);
  lock.unlock();

  for (auto& [ticket, reply, status] : answered) {
    const bool too_late = now > ticket->deadline && !ticket->writes_name;
    status = too_late ? deadline_passed(&call) : ticket->take(*reply);
    if (may_go_elsewhere(*ticket, status)) continue;
    ticket->let_go(status.ok());
    if (status.ok() && !ticket->done) ticket->tell_listener();
    if (options_.on_job && status.ok() && !ticket->done && reply->execute().has_report()) {
      options_.on_job(wire::decode(reply->execute().report()));
    }
  }
  lock_briefly(lock);
  for (Answered& each : answered) {
    if (!spread_again(each.ticket, each.status, now))
      conclude(*each.ticket, std::move(each.status));
  }
}

bool Pipeline::spread_again(const TicketRef& ticket, const Status& failure, Time now) {
  if (!may_go_elsewhere(*ticket, failure)) return false;
  ticket->first_break = std::min(ticket->first_break, now);
  // Every address gets a try at once. Only servers that were there before are waited for.
  const bool in_first_round = ++ticket->failed_tries < 2 * pool_.size();
  const bool may_wait =
      pool_.reached() && now < later_by(ticket->first_break, options_.resume_timeout);
  if (ticket->done || closed_ || closing_ || now >= ticket->deadline ||
      !(in_first_round || may_wait)) {
    ticket->let_go(false);
    return false;
  }
  enqueue(ticket, true, in_first_round ? std::chrono::milliseconds{} : kReopenPause);
  return true;
}

void Pipeline::advance(PipelineCall& call, PipelineCall::Step step, bool ok) {
  call.advance(step, ok);
  if (step == PipelineCall::Step::kFinish) evacuate(call);
  if (call.over()) std::erase_if(calls_, [&](const CallRef& each) { return each.get() == &call; });
}

bool Pipeline::may_last(const Ticket& ticket, const Status& ending, Time now) const {
  if (precedes_write(ticket, latest_name_write_)) return false;
  return ticket.lasting && !leaving_ && has_reason(ending, reason::kNoConnection) &&
         now < std::min(ticket.deadline, later_by(ticket.first_break, options_.resume_timeout));
}

void Pipeline::evacuate(PipelineCall& call) {
  if (&call.connection() == &connection_) ++breaks_;
  if (current_ == &call) current_ = nullptr;
  const Status status = call.status();
  // A job gets its tag after those that it depends on have been submitted.
  std::vector<std::uint64_t> tags;
  tags.reserve(call.unanswered().size());
  for (const auto& [tag, ticket] : call.unanswered()) tags.push_back(tag);
  std::ranges::sort(tags);
  const bool was_idle = call.idle_since().has_value() && !absl::IsUnauthenticated(status);
  const Time now = Clock::now();
  bool lost_a_write = false;
  bool lost_ids = false;
  for (const std::uint64_t tag : tags) {
    const TicketRef ticket = remove(call, tag);
    if (spread_again(ticket, status, now)) continue;
    ticket->first_break = std::min(ticket->first_break, now);
    // The call may have ended before these jobs came, which is no reason for them to fail.
    const bool harmless = ticket->written
                              ? ticket->repeatable && !precedes_write(*ticket, latest_name_write_)
                              : ticket->repeatable || !lost_a_write;
    if (was_idle && harmless && !ticket->spread && !ticket->resent && !ticket->done && !closing_) {
      ticket->resent = true;
      enqueue(ticket, true);
      continue;
    }
    if (!ticket->done && !lost_ids && may_last(*ticket, status, now)) {
      ticket->ids_tell |= ticket->written;
      if (current_ == nullptr) {
        connection_.reconnect_soon();
        const auto next = std::make_shared<PipelineCall>(connection_, queue_, kReopenPause);
        current_ = calls_.emplace_back(next).get();
      }
      enqueue(ticket, true);
      continue;
    }
    lost_a_write |= !ticket->repeatable;
    lost_ids |= ticket->lasting;
    ticket->let_go(false);
    const bool refused =
        answered_all(status) || (ticket->oversized() && absl::IsResourceExhausted(status));
    if (!ticket->done) ticket->in_doubt = ticket->written && !refused;
    conclude(*ticket, status);
  }
}

}  // namespace telemat::detail
