// How jobs are submitted and waited for. pipeline_events.cc has what the driver does.
#include "client/src/pipeline.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "client/src/brief_lock.h"
#include "wire/tuning.h"

namespace telemat::detail {
namespace {

// The server reads no further than these either. They also bound the jobs in a message.
constexpr std::size_t kMostUnansweredJobs = 1024;
constexpr std::size_t kMostUnansweredBytes = std::size_t{32} << 20;

/// The minder looks this soon, and less often for as long as it finds that waiters drive.
constexpr std::chrono::milliseconds kFirstLook{1};
constexpr std::chrono::milliseconds kRarestLook{8};

/// An idle call gets a poll for each of these that it has been idle, which costs under 1% of that.
constexpr std::chrono::milliseconds kIdleTimePerPoll{1};
/// One poll may read only one socket, and a server that stops closes all of a client's.
constexpr std::int64_t kMostIdlePolls = 16;

}  // namespace

Pipeline::Pipeline(const Connection& connection, const ServerPool& pool,
                   const ClientOptions& options)
    : connection_(connection), pool_(pool), options_(options) {}

Pipeline::~Pipeline() {
  Lock lock(mutex_);
  leaving_ = true;
  await_unattended(lock, false);
  closing_ = true;
  for (const CallRef& call : calls_) call->cancel(error(reason::kCallCancelled, "closed"));
  if (driving_) kick();
  lock.unlock();
  minder_wake_.notify_one();
  if (minder_.joinable()) minder_.join();
  lock.lock();
  while (!calls_.empty() || kick_) drive(lock, Time::max());
  queue_.Shutdown();
}

void Pipeline::submit(const TicketRef& ticket, Sending sending, const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [&] { cancel(*ticket); });
  Lock lock = lock_briefly(mutex_);
  // It will go on a call of its own, and could overtake them there.
  if (ticket->oversized()) await_unattended(lock, false);
  catch_up(lock);
  while (!ticket->done && !has_room()) wait_for(lock, {ticket.get(), true}, Time::max());
  if (closed_) give_up(lock, *ticket, client_closed());
  if (ticket->done) return ticket->let_go(false);
  if (ticket->writes_name) latest_name_write_ = std::max(latest_name_write_, ticket->tag);
  // From here on, later jobs are behind these releases and need not carry them.
  if (ticket->lease != nullptr) ticket->lease->confirm(ticket->released);
  // A minder that drives does not look at what gathers.
  enqueue(ticket, sending != Sending::kSoon || minder_drives_);
  if (sending != Sending::kAwaited) leave_unattended(*ticket);
  push(lock);
}

bool Pipeline::await(Ticket& ticket, const std::stop_token& stop, Time until) {
  if (ticket.done) return true;
  const std::stop_callback on_stop(stop, [&] { cancel(ticket); });
  Lock lock = lock_briefly(mutex_);
  return wait_for(lock, {&ticket}, until);
}

void Pipeline::cancel(Ticket& ticket) {
  if (ticket.done) return;
  Lock lock = lock_briefly(mutex_);
  give_up(lock, ticket, error(reason::kCallCancelled, "the job was cancelled"));
}

void Pipeline::close() {
  Lock lock(mutex_);
  closed_ = true;
  std::vector<TicketRef> tickets;
  for (const CallRef& call : calls_) {
    for (const auto& [tag, ticket] : call->unanswered()) tickets.push_back(ticket);
  }
  for (const TicketRef& ticket : tickets) give_up(lock, *ticket, client_closed());
}

std::uint64_t Pipeline::breaks() {
  Lock lock = lock_briefly(mutex_);
  catch_up(lock);
  return breaks_;
}

void Pipeline::flush() {
  Lock lock = lock_briefly(mutex_);
  hurry();
  push(lock);
}

void Pipeline::await_name_readers() {
  Lock lock(mutex_);
  await_unattended(lock, true);
}

bool Pipeline::await_unattended() {
  Lock lock(mutex_);
  return await_unattended(lock, false);
}

void Pipeline::return_releases() {
  const std::scoped_lock lock(mutex_);
  for (const CallRef& call : calls_) {
    for (const auto& [tag, ticket] : call->unanswered()) ticket->return_releases();
  }
}

bool Pipeline::has_room() const {
  return unanswered_ < kMostUnansweredJobs && unanswered_bytes_ < kMostUnansweredBytes;
}

bool Pipeline::reached(const Goal& goal) const {
  return goal.ticket->done || (goal.room && has_room());
}

void Pipeline::enqueue(const TicketRef& ticket, bool hurry, std::chrono::milliseconds pause) {
  PipelineCall* call = ticket->travels_alone() ? nullptr : current_;
  if (call == nullptr) {
    const Connection& server = ticket->spread ? pool_.next() : connection_;
    call = calls_.emplace_back(std::make_shared<PipelineCall>(server, queue_, pause)).get();
    if (!ticket->travels_alone()) current_ = call;
  }
  call->add(ticket);
  if (hurry) call->hurry();
  ++unanswered_;
  unanswered_bytes_ += ticket->size_bytes;
  if (ticket->unattended) ++unattended_;
}

TicketRef Pipeline::remove(PipelineCall& call, std::uint64_t tag) {
  TicketRef ticket = call.remove(tag);
  if (ticket == nullptr) return nullptr;
  --unanswered_;
  unanswered_bytes_ -= ticket->size_bytes;
  if (ticket->unattended) --unattended_;
  if (ticket->travels_alone()) call.cancel(error(reason::kCallCancelled, "its one job has ended"));
  return ticket;
}

void Pipeline::hurry() {
  if (current_ != nullptr) current_->hurry();
}

void Pipeline::write_due(Lock& lock) {
  while (true) {
    const auto found = std::ranges::find_if(
        calls_, [](const CallRef& call) { return !call->writing() && call->due(); });
    if (found == calls_.end()) return;
    {
      // The driver may see the call end before the write has returned.
      const CallRef call = *found;  // NOLINT(performance-unnecessary-copy-initialization)
      const grpc::ByteBuffer message = call->next_message();
      lock.unlock();
      call->write(message);
    }
    lock_briefly(lock);
  }
}

void Pipeline::push(Lock& lock) {
  const auto is_held_up = [&] {
    return !driving_ && current_ != nullptr && current_->writing() && current_->due();
  };
  if (is_held_up()) {
    while (drive(lock, Time::min()) && is_held_up()) {
    }
    wake(lock);
  }
  write_due(lock);
}

void Pipeline::catch_up(Lock& lock) {
  if (unanswered_ > 0 || current_ == nullptr || !current_->idle_since()) return;
  std::int64_t polls = std::min<std::int64_t>(
      (Clock::now() - *current_->idle_since()) / kIdleTimePerPoll, kMostIdlePolls);
  if (polls == 0) return;
  while (polls > 0 && !driving_ && current_ != nullptr) {
    if (!drive(lock, Time::min())) --polls;
  }
  wake(lock);
}

bool Pipeline::wait_for(Lock& lock, const Goal& goal, Time until) {
  Ticket& ticket = *goal.ticket;
  if (!reached(goal) && !ticket.written) {
    hurry();
    write_due(lock);
  }
  const Time end = std::min(until, ticket.deadline);
  const Time poll_until = std::min(end, Clock::now() + wire::polling_time());
  while (!reached(goal)) {
    bool progressed = false;
    if (driving_) {
      sleep(lock, goal, end);
    } else {
      ++turns_;
      driving_for_ = &ticket;
      progressed = drive(lock, end, poll_until);
      driving_for_ = nullptr;
    }
    if (end == Time::max() || reached(goal)) continue;
    const Time now = Clock::now();
    if (now >= ticket.deadline) give_up(lock, ticket, deadline_passed(ticket.call));
    // A waiter that is out of time still takes the events that are there, but not for ever.
    if (now >= until && (!progressed || now - kFirstLook >= until)) break;
  }
  wake(lock);
  return reached(goal);
}

bool Pipeline::await_unattended(Lock& lock, bool only_name_readers) {
  std::vector<TicketRef> tickets;
  for (const CallRef& call : calls_) {
    for (const auto& [tag, ticket] : call->unanswered()) {
      if (ticket->unattended && !ticket->done && (ticket->reads_name || !only_name_readers)) {
        tickets.push_back(ticket);
      }
    }
  }
  for (const TicketRef& ticket : tickets) wait_for(lock, {ticket.get()}, Time::max());
  return !tickets.empty();
}

void Pipeline::give_up(Lock& lock, Ticket& ticket, Status why) {
  if (ticket.done) return;
  ticket.status = std::move(why);
  ticket.in_doubt = ticket.written;
  ticket.done = true;
  if (ticket.call != nullptr && (!ticket.written || ticket.travels_alone())) {
    remove(*ticket.call, ticket.tag)->let_go(false);
  } else if (ticket.call != nullptr) {
    // A job that is out of time ends by its own timeout, so that its ids hold that error too.
    if (absl::IsCancelled(ticket.status)) ticket.call->withdraw(ticket.tag);
    leave_unattended(ticket);
  }
  if (driving_for_ == &ticket) kick();
  write_due(lock);
  wake(lock);
}

Status Pipeline::deadline_passed(const PipelineCall* call) const {
  const Connection& server = call != nullptr ? call->connection() : connection_;
  return absl::DeadlineExceededError(
      absl::StrCat("the job sent to ", server.address(), " did not finish by its deadline"));
}

void Pipeline::sleep(Lock& lock, const Goal& goal, Time until) {
  const auto sleeper = std::make_shared<Sleeper>();
  sleeper->goal = goal;
  sleepers_.push_back(sleeper);
  const auto is_woken = [&] { return sleeper->woken; };
  if (until == Time::max()) return sleeper->wake.wait(lock, is_woken);
  if (Clock::now() >= until || !sleeper->wake.wait_until(lock, until, is_woken)) {
    std::erase(sleepers_, sleeper);
  }
}

void Pipeline::wake(Lock& lock) {
  if (sleepers_.empty()) return;
  absl::InlinedVector<std::shared_ptr<Sleeper>, 16> woken;
  for (const auto& sleeper : sleepers_) {
    if (reached(sleeper->goal)) woken.push_back(sleeper);
  }
  // Whoever is woken calls this in its turn, unless it drives.
  if (woken.empty() && !driving_) woken.push_back(sleepers_.back());
  if (woken.empty()) return;
  for (const auto& sleeper : woken) sleeper->woken = true;
  std::erase_if(sleepers_, [](const auto& sleeper) { return sleeper->woken; });
  lock.unlock();
  for (const auto& sleeper : woken) sleeper->wake.notify_one();
  lock_briefly(lock);
}

void Pipeline::kick() {
  if (!kick_) kick_.emplace().Set(&queue_, gpr_time_0(GPR_CLOCK_MONOTONIC), &kick_);
}

void Pipeline::leave_unattended(Ticket& ticket) {
  if (!std::exchange(ticket.unattended, true)) ++unattended_;
  minder_wanted_ = true;
  if (minder_awake_) return;
  if (!minder_.joinable()) minder_ = std::thread([this] { mind(); });
  minder_awake_ = true;
  minder_wake_.notify_one();
}

void Pipeline::mind() {
  Lock lock(mutex_);
  std::chrono::milliseconds pause = kFirstLook;
  while (!closing_) {
    if (!std::exchange(minder_wanted_, false) && unattended_ == 0) {
      minder_awake_ = false;
      minder_wake_.wait(lock, [&] { return closing_ || minder_awake_; });
      pause = kFirstLook;
    }
    const std::uint64_t turns = turns_;
    if (minder_wake_.wait_for(lock, pause, [&] { return closing_; })) return;
    minder_drives_ = turns == turns_ && !driving_;
    pause = minder_drives_ ? kFirstLook : std::min(2 * pause, kRarestLook);
    hurry();
    write_due(lock);
    while (minder_drives_ && unattended_ > 0 && !driving_ && sleepers_.empty() && !closing_) {
      drive(lock, Time::max());
    }
    minder_drives_ = false;
    wake(lock);
  }
}

}  // namespace telemat::detail
