// How a Session sends a job that is to outlive it.
#include "client/src/job_service.h"
#include "client/src/session.h"

namespace telemat::detail {

StatusOr<JobInfo> Session::submit_once(const Shipment& shipment, const std::string& id,
                                       std::optional<std::chrono::milliseconds> timeout) {
  RETURN_IF_ERROR(failure_of_inputs(shipment));
  for (const Shipment::Upload& upload : shipment.uploads) {
    RETURN_IF_ERROR(courier_.upload(upload, {}));
  }
  RETURN_IF_ERROR(await_inputs(shipment));
  return offer_job(*connection_, shipment.program, id, timeout);
}

StatusOr<JobInfo> Session::submit(const Target& target, const JobOptions& options,
                                  std::optional<std::chrono::milliseconds> timeout) {
  if (const std::scoped_lock lock(mutex_); closed_) return client_closed();
  const std::string id = random_job_id();
  for (Remedies remedies{Retry(*connection_)};;) {
    ASSIGN_OR_RETURN(const Shipment shipment,
                     prepare({&target, 1}, options, Keeping::kOnlyAsked, remedies, {}));
    const bool has_uploads = !shipment.uploads.empty();
    if (has_uploads) before_uploads(*shipment.lease, remedies);
    const StatusOr<JobInfo> job = submit_once(shipment, id, timeout);
    if (job.ok()) {
      settle(shipment);
      return job;
    }
    Status status = job.status();
    if (!remedy(status, shipment.lease, has_uploads, remedies, {})) return status;
  }
}

}  // namespace telemat::detail
