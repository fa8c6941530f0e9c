#include "client/src/ticket.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "client/src/lasting_job.h"
#include "client/src/stack_message.h"
#include "telemat/v1/compute_service.pb.h"
#include "wire/errors.h"
#include "wire/programs.h"
#include "wire/tensors.h"

namespace telemat::detail {
namespace {

bool is_name(const Input& input) {
  const auto* ref = std::get_if<TensorRef>(&input);
  return ref != nullptr && std::holds_alternative<NamedId>(ref->id);
}

bool goes_in_reply(const Output& output) {
  return std::holds_alternative<Reply>(output.destination);
}

}  // namespace

bool reads_a_name(const Program& program) { return std::ranges::any_of(program.inputs, is_name); }

Ticket::Ticket(std::uint64_t number, const Program& program, const std::shared_ptr<Lease>& owner,
               const std::vector<LeasedId>& retired, Time due)
    : tag(number),
      reads_name(reads_a_name(program)),
      writes_name(!program.explain && writes_a_name(program)),
      repeatable(program.explain || std::ranges::all_of(program.outputs, goes_in_reply)),
      deadline(due) {
  StackMessage<v1::PipelineRequest, 4096> message;
  v1::PipelineJob& job = *message->add_jobs();
  job.set_tag(tag);
  if (deadline != Time::max()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    *job.mutable_timeout() = google::protobuf::util::TimeUtil::MillisecondsToDuration(
        std::max<std::int64_t>(left.count(), 1));
  }
  v1::ExecuteRequest& execute = *job.mutable_execute();
  wire::encode(program, *execute.mutable_program());
  execute.set_explain(program.explain);
  if (owner != nullptr) released = owner->releases();
  if (!released.empty()) lease = owner;
  for (const LeasedId& id : released) wire::encode(id, *execute.add_release());
  for (const LeasedId& id : retired) wire::encode(id, *execute.add_release());
  size_bytes = message->ByteSizeLong();
  request = grpc::Slice(size_bytes);
  std::ignore =
      message->SerializeWithCachedSizesToArray(const_cast<std::uint8_t*>(request.begin()));
}

Status Ticket::take(v1::PipelineReply& reply) {
  if (!reply.has_execute()) return ids_tell ? OkStatus() : wire::decode(reply.error());
  v1::ExecuteResponse& response = *reply.mutable_execute();
  answer.elements.reserve(response.results_size());
  for (v1::Result& result : *response.mutable_results()) {
    answer.elements.push_back(std::move(*result.mutable_data()->mutable_raw()));
    if (result.generation() != 0) {
      answer.written = {result.generation(), wire::decode(result.shards()), result.durable()};
    }
  }
  if (response.has_explanation()) answer.explanation = wire::decode(response.explanation());
  return OkStatus();
}

void Ticket::listen(AnswerListener* whom) {
  if (listener == whom) return;
  const std::scoped_lock lock(listener_mutex);
  listener = whom;
}

void Ticket::tell_listener() {
  if (listener == nullptr) return;
  const std::scoped_lock lock(listener_mutex);
  if (AnswerListener* whom = listener) whom->answered(answer);
}

void Ticket::return_releases() {
  for (const LeasedId& id : released) lease->release(id.id, 0);
  released.clear();
}

void Ticket::let_go(bool succeeded) {
  if (!succeeded) return_releases();
  request = {};
  held.clear();
  released.clear();
  lease.reset();
}

}  // namespace telemat::detail
