// Carries a client's jobs: on one stream, except those that are oversized or spread.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>

#include "client/src/pipeline_call.h"
#include "client/src/server_pool.h"

namespace telemat::detail {

inline Status client_closed() { return error(reason::kCallCancelled, "the client was closed"); }

/// Thread-safe. A change of thread costs as much as a small job, so senders write for themselves,
/// and whoever waits drives the completion queue for all, unless another does already. A thread of
/// its own, the minder, steps in only when jobs have been left unattended for a while.
class Pipeline {
 public:
  enum class Sending : std::uint8_t {
    kAwaited,  ///< At once. The caller goes on to `await` it.
    kAtOnce,
    kSoon,  ///< Perhaps with later ones, if the server has enough to do.
  };

  /// All three must outlive it.
  Pipeline(const Connection& connection, const ServerPool& pool, const ClientOptions& options);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  /// Waits for the jobs that have not been given up.
  ~Pipeline();

  std::uint64_t new_tag() { return next_tag_++; }

  /// Puts the job behind all that were submitted before. It waits while too many are unanswered,
  /// and the ticket is done without being sent if its deadline or `stop` comes first.
  void submit(const TicketRef& ticket, Sending sending, const std::stop_token& stop = {});

  /// Whether the ticket is done by `until`. Its deadline and `stop` give it up.
  bool await(Ticket& ticket, const std::stop_token& stop = {}, Time until = Time::max());

  /// Makes it done with CANCELLED, unless it is done. If it has been written, the server is asked
  /// to drop it.
  void cancel(Ticket& ticket);

  /// Cancels every job, and those that are submitted later.
  void close();

  /// How many of its calls have ended, as far as it can find out without waiting.
  std::uint64_t breaks();

  /// Writes what has gathered.
  void flush();

  /// Waits for the unattended jobs that read a name, so that another call cannot overtake them.
  void await_name_readers();

  /// Waits for all the unattended jobs, and says whether there were any.
  bool await_unattended();

  /// Gives the leases back the releases that unanswered jobs carry, for another call to deliver.
  void return_releases();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using CallRef = std::shared_ptr<PipelineCall>;

  /// What a thread waits for: that a ticket is done, or that there is room to submit it.
  struct Goal {
    Ticket* ticket = nullptr;
    bool room = false;
  };
  struct Sleeper {
    Goal goal;
    bool woken = false;
    std::condition_variable wake{};
  };

  // These need the lock. Those that are given it let go of it meanwhile.

  bool has_room() const;
  bool reached(const Goal& goal) const;
  /// `pause` delays a call that has to be started for it.
  void enqueue(const TicketRef& ticket, bool hurry, std::chrono::milliseconds pause = {});
  TicketRef remove(PipelineCall& call, std::uint64_t tag);
  void hurry();
  void write_due(Lock& lock);
  /// The same, first taking the news of the last write from the queue if nobody else will.
  void push(Lock& lock);
  /// Finds out whether the server has ended an idle call.
  void catch_up(Lock& lock);

  bool wait_for(Lock& lock, const Goal& goal, Time until);
  bool await_unattended(Lock& lock, bool only_name_readers);
  void give_up(Lock& lock, Ticket& ticket, Status why);
  Status deadline_passed(const PipelineCall* call) const;
  void sleep(Lock& lock, const Goal& goal, Time until);
  /// Wakes the sleepers whose goals are reached, or else one to drive if nobody does.
  void wake(Lock& lock);
  /// Makes the driver look up.
  void kick();

  /// Deals with one event, if one comes by `until`. Nobody else may be driving.
  bool drive(Lock& lock, Time until, Time poll_until = Time::min());
  /// Starts without the lock, and ends with it.
  void receive(Lock& lock, PipelineCall& call);
  void advance(PipelineCall& call, PipelineCall::Step step, bool ok);
  /// Fails the jobs of a call that has ended, or moves them to a new one.
  void evacuate(PipelineCall& call);
  /// Whether a lasting job is worth sending again, after its call has ended with `ending`.
  bool may_last(const Ticket& ticket, const Status& ending, Time now) const;
  /// Sends a spread job again after `failure`, if that is worthwhile.
  bool spread_again(const TicketRef& ticket, const Status& failure, Time now);

  void leave_unattended(Ticket& ticket);
  void mind();

  const Connection& connection_;
  const ServerPool& pool_;
  const ClientOptions& options_;
  std::atomic<std::uint64_t> next_tag_ = 1;
  grpc::CompletionQueue queue_;

  std::mutex mutex_;
  std::vector<CallRef> calls_;  ///< Besides the current one: ending ones, and lone jobs'.
  PipelineCall* current_ = nullptr;
  std::size_t unanswered_ = 0;
  std::size_t unanswered_bytes_ = 0;
  std::size_t unattended_ = 0;
  std::uint64_t breaks_ = 0;
  std::uint64_t latest_name_write_ = 0;  ///< Its tag.
  bool closed_ = false;
  bool leaving_ = false;  ///< Nothing can use a job's ids any more.

  bool driving_ = false;
  const Ticket* driving_for_ = nullptr;
  std::uint64_t turns_ = 0;  ///< How often a waiter has driven.
  std::vector<std::shared_ptr<Sleeper>> sleepers_;
  std::optional<grpc::Alarm> kick_;  ///< Set until it comes out of the queue.

  bool minder_wanted_ = false;  ///< A job has been left since the minder last looked.
  bool minder_awake_ = false;
  bool minder_drives_ = false;
  bool closing_ = false;
  std::condition_variable minder_wake_;
  std::thread minder_;
};

}  // namespace telemat::detail
