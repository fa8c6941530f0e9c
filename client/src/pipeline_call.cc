#include "client/src/pipeline_call.h"

#include <grpcpp/channel.h>

#include "absl/container/inlined_vector.h"
#include "client/src/stream.h"
#include "telemat/v1/compute_service.pb.h"
#include "wire/frames.h"

namespace telemat::detail {
namespace {

/// Beyond this, a write's own cost is small beside that of its bytes.
constexpr std::size_t kWorthAWriteBytes = std::size_t{256} << 10;
/// The server starts on no job of a message until it has all of it.
constexpr std::size_t kFullMessageBytes = std::size_t{1} << 20;
/// Jobs gather only while the server has more than this many times as many to get on with.
constexpr std::size_t kBusyRatio = 2;

}  // namespace

PipelineCall::PipelineCall(const Connection& connection, grpc::CompletionQueue& queue,
                           std::chrono::milliseconds pause)
    : connection_(connection) {
  connection.authorize(context_);
  stream_ = grpc::GenericStub(connection.control())
                .PrepareCall(&context_, "/telemat.v1.ComputeService/Pipeline", &queue);
  if (pause.count() == 0) {
    stream_->StartCall(&started_);
  } else {
    pause_.emplace().Set(&queue, std::chrono::system_clock::now() + pause, &paused_);
  }
}

void PipelineCall::add(TicketRef ticket) {
  ticket->call = this;
  ticket->written = false;
  gathered_.push_back(ticket.get());
  gathered_bytes_ += ticket->size_bytes;
  const std::uint64_t tag = ticket->tag;
  unanswered_.emplace(tag, std::move(ticket));
}

TicketRef PipelineCall::remove(std::uint64_t tag) {
  auto entry = unanswered_.extract(tag);
  if (entry.empty()) return nullptr;
  Ticket& ticket = *entry.mapped();
  ticket.call = nullptr;
  if (!ticket.written) {
    gathered_.erase(std::ranges::find(gathered_, &ticket));
    gathered_bytes_ -= ticket.size_bytes;
    if (unanswered_.empty() && !idle_since_) idle_since_ = Clock::now();
  }
  return std::move(entry.mapped());
}

bool PipelineCall::due() const {
  if (broken_) return false;
  if (!withdrawn_.empty()) return true;
  if (gathered_.empty()) return false;
  const std::size_t sent = unanswered_.size() - gathered_.size();
  return hurried_ || gathered_bytes_ >= kWorthAWriteBytes || sent <= kBusyRatio * gathered_.size();
}

grpc::ByteBuffer PipelineCall::next_message() {
  writing_ = true;
  if (!withdrawn_.empty()) {
    v1::PipelineRequest request;
    for (const std::uint64_t tag : std::exchange(withdrawn_, {})) request.add_cancel(tag);
    return wire::serialize(request);
  }
  absl::InlinedVector<grpc::Slice, 32> jobs;
  std::size_t bytes = 0;
  do {
    Ticket& ticket = *gathered_.front();
    gathered_.pop_front();
    bytes += ticket.size_bytes;
    ticket.written = true;
    jobs.push_back(ticket.request);
    if (!ticket.lasting && !ticket.spread && (!idle_since_ || !ticket.repeatable))
      ticket.request = {};
  } while (!gathered_.empty() && bytes + gathered_.front()->size_bytes <= kFullMessageBytes);
  gathered_bytes_ -= bytes;
  hurried_ = hurried_ && !gathered_.empty();
  // Serialized messages, one after the other, read as one that has all their jobs.
  return {jobs.data(), jobs.size()};
}

grpc::ByteBuffer PipelineCall::take_message() {
  grpc::ByteBuffer message;
  message.Swap(&incoming_);
  stream_->Read(&incoming_, &read_);
  return message;
}

void PipelineCall::note_answers(Time now) {
  idle_since_ = unanswered_.empty() ? std::optional(now) : std::nullopt;
}

void PipelineCall::advance(Step step, bool ok) {
  if (step == Step::kPause) return stream_->StartCall(&started_);
  if (step == Step::kStart && ok) connection_.note_reached();
  if (!ok) broken_ = true;
  if (step == Step::kFinish) {
    finished_ = true;
    return;
  }
  if (step != Step::kRead) writing_ = false;
  // After a failed write, the replies that are left are still read.
  if (step == Step::kWrite) return;
  if (ok) return stream_->Read(&incoming_, &read_);
  stream_->Finish(&ending_, &ended_);
}

void PipelineCall::cancel(Status why) {
  fault_.Update(std::move(why));
  broken_ = true;
  context_.TryCancel();
}

Status PipelineCall::status() const {
  RETURN_IF_ERROR(fault_);
  RETURN_IF_ERROR(translate(ending_, context_, connection_, false));
  return error(reason::kNoConnection, "the server at ", connection_.address(),
               " ended the stream of jobs");
}

}  // namespace telemat::detail
