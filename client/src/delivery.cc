#include "client/src/delivery.h"

#include "client/src/session.h"

namespace telemat::detail {
namespace {

bool is_kept_output(const Output& output) {
  return !std::holds_alternative<Reply>(output.destination);
}

}  // namespace

Status Delivery::run(Courier& courier, const std::stop_token& stop) {
  RETURN_IF_ERROR(failure_of_inputs(shipment_));
  const bool has_job = !shipment_.program.outputs.empty();
  if (has_transfers(shipment_)) {
    stop_ = stop;
    // A download may be of what a job that is still gathered will write.
    if (!has_job) session_.pipeline().flush();
    const Status status =
        courier.deliver(shipment_, has_job ? this : nullptr, job_succeeded_, stop);
    give_up();
    // The job cannot have succeeded without an operand that was refused.
    if (absl::IsInvalidArgument(status) || has_reason(status, reason::kLimitExceeded)) {
      in_doubt_ = false;
    }
    return status;
  }
  if (!has_job) return OkStatus();
  ticket_ = session_.send(shipment_, shipment_.program, Pipeline::Sending::kAwaited,
                          {.stop = stop, .deadline = deadline_});
  return await(stop);
}

void Delivery::send(Outputs outputs) {
  give_up();
  outputs_ = outputs;
  Program program = shipment_.program;
  if (outputs == Outputs::kRepliesOnly) std::erase_if(program.outputs, is_kept_output);
  if (program.outputs.empty()) return;
  ticket_ = session_.send(shipment_, program, Pipeline::Sending::kAtOnce,
                          {.stop = stop_, .deadline = deadline_});
  deadline_ = ticket_->deadline;
}

Status Delivery::await(const std::stop_token& stop) {
  if (ticket_ == nullptr) return OkStatus();
  const TicketRef ticket = std::exchange(ticket_, nullptr);
  session_.pipeline().await(*ticket, stop);
  in_doubt_ |= ticket->in_doubt;
  RETURN_IF_ERROR(ticket->status);
  std::vector<std::string>& elements = ticket->answer.elements;
  if (outputs_ == Outputs::kRepliesOnly) {
    const std::vector<Output>& outputs = shipment_.program.outputs;
    for (std::size_t i = 0; i < outputs.size() && i <= elements.size(); ++i) {
      if (is_kept_output(outputs[i])) elements.emplace(elements.begin() + i);
    }
  }
  written_ = std::move(ticket->answer.written);
  return session_.unpack(shipment_, ticket->answer);
}

void Delivery::give_up() {
  if (ticket_ == nullptr) return;
  const TicketRef ticket = std::exchange(ticket_, nullptr);
  session_.pipeline().cancel(*ticket);
  in_doubt_ |= ticket->in_doubt || ticket->status.ok();
}

}  // namespace telemat::detail
