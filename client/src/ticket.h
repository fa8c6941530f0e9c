// One job on a Pipeline: its bytes on the way out, and its answer on the way back.
#pragma once

#include <grpcpp/support/slice.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/src/lease.h"
#include "core/clock.h"

namespace telemat::v1 {
class PipelineReply;
}

namespace telemat::detail {

class PipelineCall;

/// The least that a server's --max-message can be.
inline constexpr std::size_t kSafeMessageBytes = std::size_t{4} << 20;

/// What a job stored under a name, if anything.
struct Written {
  std::uint64_t generation = 0;
  std::vector<Shard> shards{};
  bool durable = false;
};

struct Answer {
  std::vector<std::string> elements;  ///< By output; empty unless it went in the reply.
  Written written;
  Explanation explanation;
};

bool reads_a_name(const Program& program);

/// Takes a good answer as soon as it comes, on the thread that drives the Pipeline.
class AnswerListener {
 public:
  virtual ~AnswerListener() = default;
  virtual void answered(Answer& answer) = 0;
};

struct Ticket {
  /// Encodes the job. It also carries `retired`, and the releases of `owner`, which may be null.
  Ticket(std::uint64_t number, const Program& program, const std::shared_ptr<Lease>& owner,
         const std::vector<LeasedId>& retired, Time due);

  /// Moves the reply into `answer`, or gives its error.
  Status take(v1::PipelineReply& reply);

  /// With null, it returns once the last listener is no longer being told.
  void listen(AnswerListener* whom);
  void tell_listener();

  /// Hands its releases back to the lease, since the server may not have them.
  void return_releases();
  /// For when the server has answered it, or never will.
  void let_go(bool succeeded);

  /// A server may refuse such a message, and end the stream that it came on.
  bool oversized() const { return size_bytes > kSafeMessageBytes; }
  bool travels_alone() const { return oversized() || spread; }

  const std::uint64_t tag;
  std::size_t size_bytes = 0;
  bool reads_name = false;
  bool writes_name = false;
  bool repeatable = false;  ///< Running it twice does no harm.
  /// Later jobs count on the ids that it writes, and its sender has gone on. So if its call breaks,
  /// the Pipeline sends it again.
  bool lasting = false;
  bool spread = false;  ///< It goes to any server of the pool, and to another if that one fails.
  const Time deadline;

  // Once it is submitted, these are the Pipeline's.
  grpc::Slice request;  ///< A PipelineRequest with this job alone.
  /// The ids that it uses. A release by another call could otherwise overtake it.
  std::vector<RemoteRef> held;
  std::shared_ptr<Lease> lease;  ///< Set if there is something in `released`.
  std::vector<LeasedId> released;
  PipelineCall* call = nullptr;  ///< Set while it is unanswered.
  bool written = false;
  bool resent = false;
  std::size_t failed_tries = 0;    ///< If it is spread.
  bool unattended = false;         ///< It may be that nobody waits for it.
  Time first_break = Time::max();  ///< When a call first ended with it on board.

  /// Once this is set, `status` does not change, and if that is OK the answer is the sender's.
  std::atomic<bool> done = false;
  Status status;
  Answer answer;
  bool in_doubt = false;  ///< It has failed with no answer, and the server may have accepted it.
  /// It may have been accepted before it was sent again, so its answer says nothing. Its status is
  /// then OK, and its ids hold the outcome.
  bool ids_tell = false;
  Time failed_at{};  ///< Set if it has failed.

  std::mutex listener_mutex;
  std::atomic<AnswerListener*> listener = nullptr;
};

using TicketRef = std::shared_ptr<Ticket>;

}  // namespace telemat::detail
