// What a Session does when a job fails, or its inputs have gone.
#include "client/src/outcome.h"
#include "client/src/session.h"
#include "telemat/v1/tensor_service.pb.h"
#include "wire/tensors.h"

namespace telemat::detail {
namespace {

Status tensor_gone(const Vertex& vertex, const std::string& why) {
  return error(reason::kLeaseGone, "the ", to_string(vertex.type.tensor), " tensor that this ",
               "client uploaded or computed earlier is gone: ", why, ". Upload or compute it ",
               "again; the client can still be used");
}

Status failure_of_writer(const Vertex& vertex) {
  if (vertex.writer == nullptr || !vertex.writer->done) return OkStatus();
  const Status& status = vertex.writer->status;
  if (!absl::IsUnavailable(status)) return status;
  if (has_reason(status, reason::kStopping)) {
    return tensor_gone(vertex, "the server stopped before it was computed");
  }
  return as_final(in_context(absl::StrCat("the job that was to compute the ",
                                          to_string(vertex.type.tensor), " tensor was lost"),
                             status));
}

}  // namespace

Status failure_of_inputs(const Shipment& shipment) {
  for (const VertexRef& vertex : shipment.used) {
    const Lease& lease = *std::get<RemoteRef>(vertex->source)->lease;
    if (lease.gone()) return tensor_gone(*vertex, lease.fate());
    RETURN_IF_ERROR(failure_of_writer(*vertex));
  }
  return OkStatus();
}

Status Session::await_inputs(const Shipment& shipment) {
  for (const VertexRef& vertex : shipment.used) {
    if (vertex->writer == nullptr) continue;
    pipeline_.await(*vertex->writer);
    RETURN_IF_ERROR(failure_of_writer(*vertex));
    if (!vertex->writer->ids_tell) continue;
    v1::GetTensorRequest request;
    wire::encode(std::get<RemoteRef>(vertex->source)->id,
                 *request.mutable_tensor()->mutable_leased());
    v1::GetTensorResponse response;
    RETURN_IF_ERROR(call_patiently(*connection_, "TensorService/GetTensor", request, response));
  }
  return OkStatus();
}

bool Session::remedy(Status& failure, const std::shared_ptr<Lease>& lease, bool had_uploads,
                     Remedies& remedies, const std::stop_token& stop) {
  if (absl::IsUnavailable(failure)) {
    remedies.new_lease = true;
    return remedies.retry.again(failure, stop);
  }
  if (lease == nullptr) return false;
  if (has_reason(failure, reason::kLeaseGone) && std::exchange(remedies.new_lease, false)) {
    Status renewed = lease->renew(stop);
    if (!is_worth_retrying(renewed)) return lease->gone();
    remedies.new_lease = true;
    return remedies.retry.again(renewed, stop);
  }
  if (!had_uploads || !lacks_room(failure)) return false;
  if (remedies.releasing_first && !lease->defers_releases()) return true;
  // Unawaited jobs may be all that holds earlier uploads. This wait cannot be cancelled.
  return !stop.stop_possible() && std::exchange(remedies.waiting_for_jobs, false) &&
         pipeline_.await_unattended();
}

Status Session::check_lease() {
  const std::uint64_t breaks = pipeline_.breaks();
  if (breaks == breaks_checked_) return OkStatus();
  if (const std::shared_ptr<Lease> held = present_lease(); held != nullptr && !held->gone()) {
    if (const Status renewed = held->renew({}); !held->gone()) RETURN_IF_ERROR(renewed);
  }
  breaks_checked_ = breaks;
  return OkStatus();
}

}  // namespace telemat::detail
