#include "client/src/session.h"

#include <algorithm>
#include <cstring>

#include "client/src/backlog.h"
#include "client/src/brief_lock.h"
#include "client/src/delivery.h"
#include "client/src/outcome.h"

namespace telemat::detail {
namespace {

Status misfit_reply() { return error(reason::kInternalError, "the reply does not fit the job"); }

bool has_unanswered_writer(const VertexRef& vertex) {
  return vertex->writer != nullptr && !vertex->writer->done;
}

/// The ids that must not be released before the job has arrived. Those of its uploads may be: that
/// is how a job whose uploads have been given up ends.
std::vector<RemoteRef> ids_to_hold(const Shipment& shipment) {
  std::vector<RemoteRef> ids;
  ids.reserve(shipment.used.size() + shipment.kept.size() + shipment.downloads.size());
  for (const VertexRef& vertex : shipment.used) ids.push_back(std::get<RemoteRef>(vertex->source));
  for (const Shipment::Kept& kept : shipment.kept) ids.push_back(kept.remote);
  for (const Shipment::Download& download : shipment.downloads) ids.push_back(download.remote);
  for (const Shipment::Upload& upload : shipment.uploads) std::erase(ids, upload.remote);
  return ids;
}

/// Whether a job that has succeeded may be run afresh, because `failure` lost its downloads.
bool may_run_again(const Shipment& shipment, const Status& failure) {
  if (!is_worth_retrying(failure) && !has_reason(failure, reason::kLeaseGone)) return false;
  // All of a job's results must come from one snapshot of the names.
  if (!shipment.kept_here.empty() && reads_a_name(shipment.program)) return false;
  return !overwrites_an_upload(shipment);
}

const NameWrite* write_among(std::span<const Target> targets) {
  return targets.size() == 1 ? std::get_if<NameWrite>(&targets[0].want) : nullptr;
}

}  // namespace

void normalize_bools(std::span<const Target> targets) {
  for (const Target& target : targets) {
    const auto* fetch = std::get_if<Fetch>(&target.want);
    if (fetch == nullptr || target.vertex->type.tensor.dtype != DType::kBool) continue;
    for (std::byte& each : fetch->out) each = static_cast<std::byte>(each != std::byte{0});
  }
}

VertexRef copy_of(const TensorType& type, std::span<const std::byte> bytes) {
  auto copy = std::make_shared_for_overwrite<std::byte[]>(bytes.size());
  const std::span<std::byte> held{copy.get(), bytes.size()};
  std::ranges::copy(bytes, held.begin());
  return std::make_shared<Vertex>(ValueType{type}, InlineTensor{type, held, std::move(copy)});
}

Session::Session(const std::string& address, ClientOptions options)
    : options_(std::move(options)),
      connection_(std::make_shared<Connection>(first_address(address), options_)),
      pool_(address, options_),
      courier_(connection_, options_),
      pipeline_(*connection_, pool_, options_) {}

StatusOr<std::shared_ptr<Lease>> Session::lease(const std::stop_token& stop) {
  const std::scoped_lock opening(lease_mutex_);
  if (lease_ != nullptr && !lease_->gone()) return lease_;
  ASSIGN_OR_RETURN(std::shared_ptr<Lease> other,
                   Lease::open(connection_, options_.lease_ttl, stop));
  const std::scoped_lock lock(mutex_);
  if (closed_) return client_closed();
  lease_.swap(other);
  return lease_;
}

std::shared_ptr<Lease> Session::present_lease() {
  const std::unique_lock lock = lock_briefly(mutex_);
  return lease_;
}

void Session::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  closing_.request_stop();
  pipeline_.close();
  if (const std::shared_ptr<Lease> held = present_lease()) held->close();
}

void Session::before_uploads(const Lease& lease, Remedies& remedies) {
  // An upload takes another connection, so it can overtake what the stream releases.
  pipeline_.return_releases();
  remedies.releasing_first = lease.defers_releases();
}

StatusOr<VertexRef> Session::upload(const TensorType& type, std::span<const std::byte> bytes,
                                    const Placement& placement) {
  if (bytes.size() <= kLargestInlineOperand && !placement.chosen()) return copy_of(type, bytes);
  for (Remedies remedies{Retry(*connection_)};;) {
    const StatusOr<std::shared_ptr<Lease>> opened = lease({});
    if (Status status = opened.status(); !status.ok()) {
      if (remedies.retry.again(status)) continue;
      return status;
    }
    const std::shared_ptr<Lease>& held = *opened;
    before_uploads(*held, remedies);
    auto remote = std::make_shared<Remote>(held, bytes.size());
    Status status = courier_.upload({remote, {type, bytes}, placement, nullptr}, {});
    if (status.ok()) {
      const auto vertex = std::make_shared<Vertex>(ValueType{type}, std::move(remote));
      vertex->retired = retired_;
      return vertex;
    }
    if (!remedy(status, held, true, remedies, {})) return status;
  }
}

StatusOr<HostBlock> Session::allocate(std::size_t size_bytes) {
  return courier_.allocate(options_.use_shared_memory ? lease({}).value_or(nullptr) : nullptr,
                           size_bytes);
}

Status Session::send_if_due(const VertexRef& vertex) {
  if (!options_.send_long_recordings) return OkStatus();
  std::unique_lock lock = lock_briefly(mutex_);
  const std::vector<Batch> jobs = due_jobs(vertex);
  lock.unlock();
  for (const Batch& job : jobs) RETURN_IF_ERROR(eval(job, {}));
  return OkStatus();
}

Shipment Session::pack_now(std::span<const Target> targets, const JobOptions& options,
                           Keeping keeping) {
  const std::shared_ptr<Lease> none;
  JobOptions own = options;
  own.may_spread = spreads_jobs();
  const std::unique_lock lock = lock_briefly(mutex_);
  return pack(targets, own, keeping, lease_ != nullptr && !lease_->gone() ? lease_ : none);
}

StatusOr<Shipment> Session::prepare(std::span<const Target> targets, const JobOptions& options,
                                    Keeping keeping, Remedies& remedies,
                                    const std::stop_token& stop) {
  while (true) {
    Shipment shipment = pack_now(targets, options, keeping);
    if (!shipment.lacks_lease) return shipment;
    Status status = lease(stop).status();
    if (!status.ok() && !remedies.retry.again(status, stop)) return status;
  }
}

TicketRef Session::send(const Shipment& shipment, const Program& program, Pipeline::Sending sending,
                        const SendOptions& options) {
  const Time deadline =
      options.deadline != Time::max() ? options.deadline : connection_->deadline_from_now();
  if (shipment.spread) pool_.await_any(deadline, options.stop);
  // Releases are for the first server alone.
  auto ticket = std::make_shared<Ticket>(
      pipeline_.new_tag(), program, shipment.spread ? nullptr : shipment.lease,
      shipment.spread ? std::vector<LeasedId>() : retired_->take(), deadline);
  ticket->spread = shipment.spread;
  ticket->listen(options.listener);
  ticket->lasting = options.lasting && !ticket->oversized();
  ticket->held = ids_to_hold(shipment);
  // If it has to be sent again, such a writer has been lost.
  if (std::ranges::any_of(shipment.used, has_unanswered_writer)) ticket->repeatable = false;
  pipeline_.submit(ticket, sending, options.stop);
  return ticket;
}

Status Session::unpack(const Shipment& shipment, Answer& answer) {
  if (answer.elements.size() != shipment.replies.size()) return misfit_reply();
  for (std::size_t i = 0; i < shipment.replies.size(); ++i) {
    const std::span<std::byte> out = shipment.replies[i];
    if (out.empty()) continue;
    if (answer.elements[i].size() != out.size()) return misfit_reply();
    std::memcpy(out.data(), answer.elements[i].data(), out.size());
  }
  for (const auto& [vertex, output] : shipment.kept_here) {
    if (!vertex->has_handle && vertex->users == 0) continue;
    if (answer.elements[output].size() != vertex->size_bytes) return misfit_reply();
    const auto bytes = std::make_shared<std::string>(std::move(answer.elements[output]));
    InlineTensor value{vertex->type.tensor, std::as_bytes(std::span{*bytes}), bytes};
    std::optional<Recorded> recording;  // It is freed after the lock is let go.
    const std::unique_lock lock = lock_briefly(mutex_);
    if (vertex->recorded() == nullptr) continue;
    recording.emplace(std::get<Recorded>(std::move(vertex->source)));
    vertex->source.emplace<InlineTensor>(std::move(value));
    vertex->backlog = {};
  }
  return OkStatus();
}

void Session::settle(const Shipment& shipment, const TicketRef& writer) {
  if (shipment.kept.empty()) return;
  const std::unique_lock lock = lock_briefly(mutex_);
  for (const auto& [vertex, remote, computed] : shipment.kept) {
    // Another job has given it its value, which may have been read since.
    if (computed && vertex->recorded() == nullptr) continue;
    if (std::holds_alternative<RemoteRef>(vertex->source)) continue;
    vertex->source.emplace<RemoteRef>(remote);
    vertex->backlog = {};
    vertex->retired = retired_;
    vertex->writer = writer;
  }
}

StatusOr<Written> Session::run(std::span<const Target> targets, const JobOptions& options,
                               const std::stop_token& stop, Keeping keeping,
                               const Ticket* earlier) {
  Remedies remedies{Retry(*connection_)};
  if (earlier != nullptr) {
    // It is tried once more even if nobody has looked at its failure for a long time.
    Status failure = earlier->status;
    remedies.retry.take_over(earlier->deadline, earlier->failed_at);
    if (!remedies.retry.again(failure, stop) && stop.stop_requested()) return failure;
  }
  const NameWrite* const write = write_among(targets);
  Status lost;  // How a try ended that may have written the name.
  const auto reported = [&](const Status& failure) {
    if (write == nullptr || lost.ok()) return failure;
    return outcome_unknown(Change::kWrite, write->name, lost,
                           absl::IsUnavailable(failure) ? OkStatus() : failure);
  };
  while (true) {
    const StatusOr<Shipment> prepared = prepare(targets, options, keeping, remedies, stop);
    if (!prepared.ok()) return reported(prepared.status());
    const Shipment& shipment = *prepared;
    const bool has_uploads = !shipment.uploads.empty();
    if (has_uploads) before_uploads(*shipment.lease, remedies);
    Delivery delivery(*this, shipment, remedies.retry.deadline());
    Status status = delivery.run(courier_, stop);
    if (status.ok() || (delivery.job_succeeded() && !may_run_again(shipment, status))) {
      settle(shipment);
      RETURN_IF_ERROR(status);
      // A value that has been fetched or named shows that the jobs before it succeeded.
      if (!targets.empty() && std::holds_alternative<Keep>(targets[0].want)) {
        status = await_inputs(shipment);
      }
      if (status.ok()) {
        normalize_bools(targets);
        return delivery.take_written();
      }
    }
    if (write != nullptr && delivery.in_doubt()) {
      if (!write->if_generation || (lost.ok() && !absl::IsUnavailable(status))) {
        return outcome_unknown(Change::kWrite, write->name, status);
      }
      lost.Update(status);
    }
    if (remedy(status, shipment.lease, has_uploads, remedies, stop)) continue;
    if (!shipment.keeps_unasked || !lacks_room(status)) return reported(status);
    // Keeping only saves later work, so it must not cost this job its result.
    keeping = Keeping::kOnlyAsked;
  }
}

StatusOr<Explanation> Session::explain(std::span<const Target> targets, const JobOptions& options) {
  for (Remedies remedies{Retry(*connection_)};;) {
    ASSIGN_OR_RETURN(Shipment shipment, prepare(targets, options, Keeping::kUseful, remedies, {}));
    Status status = failure_of_inputs(shipment);
    if (status.ok()) {
      if (shipment.program.outputs.empty()) return Explanation{};
      shipment.program.explain = true;
      const TicketRef ticket = send(shipment, shipment.program, Pipeline::Sending::kAwaited,
                                    {.deadline = remedies.retry.deadline()});
      pipeline_.await(*ticket);
      status = ticket->status;
      if (status.ok()) return std::move(ticket->answer.explanation);
    }
    if (!remedy(status, shipment.lease, false, remedies, {})) return status;
  }
}

Status Session::eval(const std::vector<VertexRef>& vertices, const JobOptions& options) {
  Targets targets;
  targets.reserve(vertices.size());
  for (const VertexRef& vertex : vertices) targets.push_back({vertex, Keep{}});
  Remedies remedies{Retry(*connection_)};
  // Once the job is sent its recording is gone, so it could not be given a new lease.
  for (Status status; !(status = check_lease()).ok();) {
    if (!remedies.retry.again(status)) return status;
  }
  ASSIGN_OR_RETURN(Shipment shipment, prepare(targets, options, Keeping::kUseful, remedies, {}));
  if (!shipment.uploads.empty()) {
    // The caller's memory must not be read after this returns.
    shipment = {};
    return run(targets, options, {}).status();
  }
  if (shipment.program.outputs.empty()) return OkStatus();
  RETURN_IF_ERROR(failure_of_inputs(shipment));
  const TicketRef ticket =
      send(shipment, shipment.program, Pipeline::Sending::kSoon, {.lasting = true});
  // No job learns of its ids sooner than this, so those that read them are behind it.
  if (ticket->oversized()) pipeline_.await(*ticket);
  settle(shipment, ticket);
  return OkStatus();
}

}  // namespace telemat::detail
