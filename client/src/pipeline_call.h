// One call of ComputeService/Pipeline, and the jobs on it.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub.h>

#include <deque>
#include <unordered_map>

#include "client/src/ticket.h"

namespace telemat::detail {

/// It never waits. Its methods need the Pipeline's lock unless they say otherwise.
class PipelineCall {
 public:
  enum class Step : std::uint8_t { kPause, kStart, kWrite, kRead, kFinish };
  /// What its tags on the completion queue point to.
  struct Event {
    PipelineCall* call;
    Step step;
  };

  /// Starts the call after `pause`. It must live until it is `over`.
  PipelineCall(const Connection& connection, grpc::CompletionQueue& queue,
               std::chrono::milliseconds pause = {});

  const Connection& connection() const { return connection_; }

  void add(TicketRef ticket);
  /// Null if no such job is unanswered.
  TicketRef remove(std::uint64_t tag);
  const std::unordered_map<std::uint64_t, TicketRef>& unanswered() const { return unanswered_; }

  /// Makes all that has gathered due.
  void hurry() { hurried_ = !gathered_.empty(); }
  /// Asks the server to drop a job that has been written.
  void withdraw(std::uint64_t tag) { withdrawn_.push_back(tag); }
  /// Whether the jobs that have gathered, or a cancel, should be written now.
  bool due() const;
  bool writing() const { return writing_; }
  /// The next message, which must be passed to `write`.
  grpc::ByteBuffer next_message();
  /// Needs no lock.
  void write(const grpc::ByteBuffer& message) { stream_->Write(message, &wrote_); }

  /// After a read has succeeded: gives its message and starts the next. Needs no lock.
  grpc::ByteBuffer take_message();
  /// After the jobs that a message answers have been removed.
  void note_answers(Time now);
  /// Set if it had no jobs at that time, and the server has said nothing since. It may
  /// have ended the call unnoticed.
  std::optional<Time> idle_since() const { return idle_since_; }

  /// Takes any event but a read that succeeded.
  void advance(Step step, bool ok);
  /// Ends the call from this side, with `why` as its status.
  void cancel(Status why);
  /// After kFinish. Never OK.
  Status status() const;
  bool over() const { return finished_ && !writing_; }

 private:
  const Connection& connection_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  std::optional<grpc::Alarm> pause_;
  Event paused_{this, Step::kPause};
  Event started_{this, Step::kStart};
  Event wrote_{this, Step::kWrite};
  Event read_{this, Step::kRead};
  Event ended_{this, Step::kFinish};
  grpc::ByteBuffer incoming_;
  grpc::Status ending_;
  Status fault_;

  std::unordered_map<std::uint64_t, TicketRef> unanswered_;
  std::deque<Ticket*> gathered_;  ///< Those of them that are not written yet, in order.
  std::size_t gathered_bytes_ = 0;
  std::vector<std::uint64_t> withdrawn_;
  std::optional<Time> idle_since_;
  bool hurried_ = false;
  bool writing_ = true;  ///< Starting counts as a write.
  bool broken_ = false;
  bool finished_ = false;
};

}  // namespace telemat::detail
