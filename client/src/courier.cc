#include "client/src/courier.h"

#include <algorithm>

#include "client/src/lasting_job.h"
#include "client/src/local_route.h"
#include "client/src/network_route.h"
#include "client/src/outcome.h"

namespace telemat::detail {
namespace {

/// Releases that hold less are not worth a round trip before an upload.
constexpr std::size_t kMuchMemoryBytes = std::size_t{256} << 20;

/// Whether the session may answer `failure` by sending the whole shipment again.
bool invites_retry(const Status& failure) {
  return has_reason(failure, reason::kLeaseGone) || lacks_room(failure);
}

/// Runs `action`, which uploads, so that it can have the room of the tensors dropped before it.
template <class Action>
Status after_releases(Lease& lease, const std::stop_token& stop, const Action& action) {
  const std::optional<std::size_t> releasing = lease.releasing_bytes();
  bool overtakes = releasing.has_value();
  if (releasing && (*releasing >= kMuchMemoryBytes || !lease.defers_releases())) {
    const Status renewed = lease.renew(stop);
    if (!has_reason(renewed, reason::kNoConnection)) RETURN_IF_ERROR(renewed);
    overtakes = !renewed.ok();
  }
  const Status status = action();
  if (overtakes && lacks_room(status)) lease.stop_deferring_releases();
  return status;
}

}  // namespace

bool overwrites_an_upload(const Shipment& shipment) {
  const std::less<const std::byte*> before;
  for (const Shipment::Download& download : shipment.downloads) {
    for (const Shipment::Upload& upload : shipment.uploads) {
      const std::span<const std::byte> in = upload.tensor.bytes;
      const std::span<const std::byte> out = download.out;
      if (before(in.data(), out.data() + out.size()) && before(out.data(), in.data() + in.size())) {
        return true;
      }
    }
  }
  return false;
}

class Courier::Parts {
 public:
  Parts(std::shared_ptr<const Connection> connection, const ClientOptions& options)
      : connection_(std::move(connection)),
        on_progress_(options.on_progress),
        use_shared_memory_(options.use_shared_memory),
        resume_timeout_(
            std::min(options.resume_timeout, options.deadline.value_or(options.resume_timeout))),
        local_(crew_, options.deadline) {}

  Status upload(const Shipment::Upload& upload, const std::stop_token& stop) {
    Cargo cargo({&upload, 1}, {{0}}, {}, {}, on_progress_);
    RETURN_IF_ERROR(carry(cargo, *upload.remote->lease, nullptr, stop));
    cargo.finish();
    return OkStatus();
  }

  Status deliver(const Shipment& shipment, Lease& lease, JobCall* job, bool& job_succeeded,
                 const std::stop_token& stop) {
    const Program& program = shipment.program;
    job_succeeded = false;
    // A job that writes a name cannot be sent twice, so it keeps out of harm's way if it can.
    const Cargo::Options options{
        .streamed = !program.nodes.empty(),
        .job_waits = program.nodes.empty() && shipment.downloads.empty() && writes_a_name(program)};
    Cargo cargo(shipment.uploads, order_uploads(shipment), shipment.downloads, options,
                on_progress_);
    // The server must have read the operands for good before a result takes their place.
    const bool overwrites = overwrites_an_upload(shipment);
    cargo.hold_downloads(overwrites);
    const bool job_first = job != nullptr && cargo.job_due();
    if (job_first) job->send(JobCall::Outputs::kAll);
    Status refusal;
    JobRuns runs = JobRuns::kOne;
    const auto carry_all = [&](const std::stop_token& token) {
      Status carried = carry(cargo, lease, job != nullptr ? &program : nullptr, token);
      if (!invites_retry(carried) || !cargo.job_due() || !writes_a_name(program)) return carried;
      // The name may have been written all the same, which only the job's own answer can tell.
      refusal = std::move(carried);
      cargo.abandon_uploads(*connection_);
      return OkStatus();
    };
    const auto part = [&](std::size_t index, const std::stop_token& token) -> Status {
      if (index == 0) return carry_all(token);
      if (!cargo.await_job_due(token))
        return error(reason::kCallCancelled, "the job was cancelled");
      if (!job_first) job->send(JobCall::Outputs::kAll);
      ASSIGN_OR_RETURN(
          runs, await_lasting(*job, program, *connection_, lease, {resume_timeout_, cargo}, token));
      job_succeeded = true;
      return OkStatus();
    };
    const Status status = crew_.run(job != nullptr ? 2 : 1, stop, std::cref(part));
    if (job != nullptr && !job_succeeded && cargo.job_due()) cargo.abandon_uploads(*connection_);
    // That is how a job ends whose uploads were abandoned.
    if (!refusal.ok() && has_reason(status, reason::kSizeMismatch)) return refusal;
    // A job that has succeeded had all its inputs, whatever became of their streams.
    if (!job_succeeded || !shipment.downloads.empty()) RETURN_IF_ERROR(status);
    if (overwrites) {
      cargo.hold_downloads(false);
      RETURN_IF_ERROR(carry(cargo, lease, nullptr, stop));
    } else if (runs != JobRuns::kOne && !shipment.downloads.empty()) {
      const std::function<void(const Progress&)> unreported;
      Cargo afresh({}, {}, shipment.downloads, {}, unreported);
      RETURN_IF_ERROR(carry(afresh, lease, nullptr, stop));
    }
    cargo.finish();
    return OkStatus();
  }

  StatusOr<HostBlock> allocate(Lease* lease, std::size_t size_bytes) {
    return local_.arrays().allocate(lease != nullptr ? link_of(*lease) : nullptr, size_bytes);
  }

 private:
  std::shared_ptr<LocalLink> link_of(Lease& lease) const {
    return use_shared_memory_ ? lease.local_link() : nullptr;
  }

  Status carry(Cargo& cargo, Lease& lease, const Program* job, const std::stop_token& stop) {
    Setback setback;
    if (const std::shared_ptr<LocalLink> link = link_of(lease)) {
      RETURN_IF_ERROR(local_.carry(cargo, link, job, stop));
      if (cargo.delivered()) return OkStatus();
      setback.cause = cargo.survey(*connection_, stop);
    }
    return carry_resuming(cargo, lease, std::move(setback), stop);
  }

  Status carry_resuming(Cargo& cargo, Lease& lease, Setback setback, const std::stop_token& stop) {
    Patience patience(resume_timeout_, cargo);
    bool sparing = false;
    while (true) {
      sparing |= has_reason(setback.cause, reason::kBusy);
      while (!setback.cause.ok()) {
        RETURN_IF_ERROR(recover(setback, lease, patience, stop));
        setback = {cargo.survey(*connection_, stop)};
      }
      ASSIGN_OR_RETURN(setback, carry_over_network(cargo, *connection_, crew_, sparing, stop));
      if (cargo.delivered() && setback.misrouted == nullptr) return OkStatus();
      if (setback.cause.ok()) {
        return error(reason::kInternalError, "the server's count of the upload's bytes is wrong");
      }
    }
  }

  /// Gives OK once another attempt is worth making.
  Status recover(const Setback& setback, Lease& lease, Patience& patience,
                 const std::stop_token& stop) const {
    if (setback.misrouted != nullptr) {
      // After a restart the control channel says the same. Behind a load balancer it does not.
      const Status renewed = setback.misrouted->renew(stop);
      if (renewed.ok() && connection_->abandon_bulk()) return OkStatus();
      if (!renewed.ok() && !has_reason(renewed, reason::kNoConnection)) return renewed;
    } else if (!has_reason(setback.cause, reason::kNoConnection) &&
               !has_reason(setback.cause, reason::kBusy)) {
      return setback.cause;
    }
    return patience.recover(setback.cause, lease, stop);
  }

  const std::shared_ptr<const Connection> connection_;
  const std::function<void(const Progress&)> on_progress_;
  const bool use_shared_memory_;
  const std::chrono::milliseconds resume_timeout_;
  Crew crew_;
  LocalRoute local_;
};

Courier::Courier(std::shared_ptr<const Connection> connection, const ClientOptions& options)
    : parts_(std::make_unique<Parts>(std::move(connection), options)) {}

Courier::~Courier() = default;

Status Courier::upload(const Shipment::Upload& upload, const std::stop_token& stop) {
  return after_releases(*upload.remote->lease, stop, [&] { return parts_->upload(upload, stop); });
}

Status Courier::deliver(const Shipment& shipment, JobCall* job, bool& job_succeeded,
                        const std::stop_token& stop) {
  if (!shipment.uploads.empty()) {
    Lease& lease = *shipment.uploads.front().remote->lease;
    return after_releases(
        lease, stop, [&] { return parts_->deliver(shipment, lease, job, job_succeeded, stop); });
  }
  if (!shipment.downloads.empty()) {
    Lease& lease = *shipment.downloads.front().remote->lease;
    return parts_->deliver(shipment, lease, job, job_succeeded, stop);
  }
  if (job == nullptr) return OkStatus();
  job->send(JobCall::Outputs::kAll);
  const Status status = job->await(stop);
  job_succeeded = status.ok();
  return status;
}

StatusOr<HostBlock> Courier::allocate(const std::shared_ptr<Lease>& lease, std::size_t size_bytes) {
  return parts_->allocate(lease.get(), size_bytes);
}

}  // namespace telemat::detail
