#include "client/src/session.h"

#include <algorithm>
#include <cstring>

#include "client/src/backlog.h"
#include "client/src/together.h"
#include "wire/programs.h"
#include "wire/tensors.h"

namespace telemat::detail {
namespace {

constexpr std::size_t kMostUnanswered = 16;
constexpr std::size_t kMostUploadsAtOnce = 4;

template <class Future>
bool is_ready(const Future& future) {
  return future.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
}

/// The error of an unawaited job that wrote one of `remotes`, if one is known to have failed.
Status earlier_failure(const std::vector<RemoteRef>& remotes, bool wait) {
  for (const RemoteRef& remote : remotes) {
    if (remote->outcome.valid() && (wait || is_ready(remote->outcome))) {
      RETURN_IF_ERROR(remote->outcome.get());
    }
  }
  return OkStatus();
}

void settle(const Shipment& shipment) {
  for (const auto& [vertex, remote] : shipment.kept) {
    vertex->source.emplace<RemoteRef>(remote);
    vertex->backlog = {};
  }
}

/// A bool in a tensor may be any byte, which a C++ bool may not.
void normalize_bools(const Target& target) {
  const auto* fetch = std::get_if<Fetch>(&target.want);
  if (fetch == nullptr || target.vertex->type.tensor.dtype != DType::kBool) return;
  for (std::byte& each : fetch->out) each = static_cast<std::byte>(each != std::byte{0});
}

v1::ExecuteRequest request_for(const Program& program, const std::vector<LeasedId>& released) {
  v1::ExecuteRequest request;
  wire::encode(program, *request.mutable_program());
  for (const LeasedId& id : released) wire::encode(id, *request.add_release());
  return request;
}

bool reads_a_name(const Program& program) {
  return std::ranges::any_of(program.inputs, [](const Input& input) {
    const auto* ref = std::get_if<TensorRef>(&input);
    return ref != nullptr && std::holds_alternative<NamedId>(ref->id);
  });
}

}  // namespace

Session::Session(const std::string& address, ClientOptions options)
    : options_(std::move(options)), connection_(std::make_shared<Connection>(address, options_)) {}

StatusOr<std::shared_ptr<Lease>> Session::lease(const std::stop_token& stop) {
  const std::scoped_lock lock(lease_mutex_);
  if (lease_ == nullptr || lease_->gone()) {
    ASSIGN_OR_RETURN(lease_, Lease::open(connection_, options_.lease_ttl, stop));
  }
  return lease_;
}

Status Session::with_lease(const std::stop_token& stop,
                           const std::function<Status(const std::shared_ptr<Lease>&)>& attempt) {
  ASSIGN_OR_RETURN(std::shared_ptr<Lease> held, lease(stop));
  Status status = attempt(held);
  if (!has_reason(status, reason::kLeaseGone)) return status;
  held->renew(stop).IgnoreError();
  if (!held->gone()) return status;
  ASSIGN_OR_RETURN(held, lease(stop));
  return attempt(held);
}

StatusOr<VertexRef> Session::upload(const TensorType& type, std::span<const std::byte> bytes,
                                    const Placement& placement) {
  if (bytes.size() <= kLargestInlineOperand && !placement.chosen()) {
    const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
    return std::make_shared<Vertex>(ValueType{type}, InlineTensor{type, *copy, copy});
  }
  RemoteRef remote;
  RETURN_IF_ERROR(with_lease({}, [&](const std::shared_ptr<Lease>& held) {
    if (!held->releases().empty()) RETURN_IF_ERROR(held->renew({}));
    remote = std::make_shared<Remote>(held);
    return connection_->upload(remote->id, type, bytes, placement, {});
  }));
  return std::make_shared<Vertex>(ValueType{type}, std::move(remote));
}

Status Session::send_if_due(const VertexRef& vertex) {
  if (!options_.send_long_recordings) return OkStatus();
  std::unique_lock lock(mutex_);
  const std::vector<Batch> jobs = due_jobs(vertex);
  lock.unlock();
  for (const Batch& job : jobs) RETURN_IF_ERROR(eval(job, std::nullopt));
  return OkStatus();
}

StatusOr<Written> Session::execute(const Shipment& shipment, Lease& lease,
                                   const std::stop_token& stop) const {
  if (shipment.program.outputs.empty()) return Written{};
  const std::vector<LeasedId> released = lease.releases();
  const v1::ExecuteRequest request = request_for(shipment.program, released);
  v1::ExecuteResponse response;
  RETURN_IF_ERROR(connection_->call("ComputeService/Execute", request, response, {stop}));
  lease.confirm(released);

  const auto mismatch = [] {
    return error(reason::kInternalError, "the reply does not fit the job");
  };
  if (response.results_size() != std::ssize(shipment.replies)) return mismatch();
  Written written;
  for (int i = 0; i < response.results_size(); ++i) {
    const std::string& raw = response.results(i).data().raw();
    const std::span<std::byte> out = shipment.replies[i];
    if (raw.size() != out.size()) return mismatch();
    if (!out.empty()) std::memcpy(out.data(), raw.data(), out.size());
    if (const v1::Result& result = response.results(i); result.generation() != 0) {
      written = {result.generation(), wire::decode(result.shards())};
    }
  }
  if (options_.on_job) options_.on_job(wire::decode(response.report()));
  return written;
}

StatusOr<Written> Session::deliver(const Shipment& shipment, Lease& lease,
                                   const std::stop_token& stop) const {
  RETURN_IF_ERROR(earlier_failure(shipment.used, false));
  if (!shipment.uploads.empty() && !lease.releases().empty()) RETURN_IF_ERROR(lease.renew(stop));
  const auto send = [&](const Shipment::Upload& upload, const std::stop_token& token) {
    return connection_->upload(upload.remote->id, upload.tensor.type, upload.tensor.bytes,
                               upload.placement, token);
  };
  // The job goes alongside the last uploads, and starts on their rows as they arrive. It must not
  // go sooner, since the server waits only so long for an upload to open.
  std::span<const Shipment::Upload> uploads = shipment.uploads;
  for (; uploads.size() > kMostUploadsAtOnce; uploads = uploads.subspan(1)) {
    RETURN_IF_ERROR(send(uploads.front(), stop));
  }
  StatusOr<Written> written;
  RETURN_IF_ERROR(run_together(1 + uploads.size(), stop, [&](std::size_t part, const auto& token) {
    if (part > 0) return send(uploads[part - 1], token);
    written = execute(shipment, lease, token);
    return Status(written.status());
  }));
  return written;
}

StatusOr<Written> Session::run(std::span<const Target> targets, DeviceChoice device,
                               const std::stop_token& stop) {
  Written written;
  Shipment shipment;
  Keeping keeping = Keeping::kUseful;
  const auto attempt = [&](const std::shared_ptr<Lease>& held) -> Status {
    std::unique_lock lock(mutex_);
    Shipment packed = pack(targets, device, keeping, held);
    lock.unlock();
    shipment = std::move(packed);
    ASSIGN_OR_RETURN(written, deliver(shipment, *held, stop));
    lock.lock();
    settle(shipment);
    return OkStatus();
  };
  Status status = with_lease(stop, std::cref(attempt));
  if (shipment.keeps_unasked && has_reason(status, reason::kOutOfMemory)) {
    // Keeping only saves later work, so it must not cost this job its result.
    keeping = Keeping::kOnlyAsked;
    status = with_lease(stop, std::cref(attempt));
  }
  RETURN_IF_ERROR(status);
  for (const auto& [remote, out] : shipment.downloads) {
    RETURN_IF_ERROR(connection_->download(remote->id, out, stop));
  }
  RETURN_IF_ERROR(earlier_failure(shipment.used, true));
  std::ranges::for_each(targets, normalize_bools);
  return written;
}

StatusOr<Explanation> Session::explain(std::span<const Target> targets, DeviceChoice device) {
  Explanation explanation;
  RETURN_IF_ERROR(with_lease({}, [&](const std::shared_ptr<Lease>& held) -> Status {
    std::unique_lock lock(mutex_);
    const Shipment shipment = pack(targets, device, Keeping::kUseful, held);
    lock.unlock();
    RETURN_IF_ERROR(earlier_failure(shipment.used, false));
    if (shipment.program.outputs.empty()) return OkStatus();
    const std::vector<LeasedId> released = held->releases();
    v1::ExecuteRequest request = request_for(shipment.program, released);
    request.set_explain(true);
    v1::ExecuteResponse response;
    RETURN_IF_ERROR(connection_->call("ComputeService/Execute", request, response));
    held->confirm(released);
    explanation = wire::decode(response.explanation());
    return OkStatus();
  }));
  return explanation;
}

void Session::await_name_readers() {
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_future<Status>> readers = name_readers_;
  lock.unlock();
  for (const auto& reader : readers) reader.wait();
}

Status Session::eval(const std::vector<VertexRef>& vertices, DeviceChoice device) {
  std::vector<Target> targets;
  targets.reserve(vertices.size());
  for (const VertexRef& vertex : vertices) targets.push_back({vertex, Keep{}});
  ASSIGN_OR_RETURN(std::shared_ptr<Lease> held, lease({}));

  std::unique_lock lock(mutex_);
  Shipment shipment = pack(targets, device, Keeping::kUseful, held);
  if (!shipment.uploads.empty()) {
    // The caller's memory must not be read after this returns.
    lock.unlock();
    return run(targets, device, {}).status();
  }
  if (shipment.program.outputs.empty()) return OkStatus();
  RETURN_IF_ERROR(earlier_failure(shipment.used, false));

  std::promise<Status> outcome;
  const std::shared_future<Status> shared = outcome.get_future().share();
  std::vector<RemoteRef> written;
  for (const auto& [vertex, remote] : shipment.kept) written.emplace_back(remote)->outcome = shared;
  settle(shipment);
  shipment.kept.clear();
  std::erase_if(name_readers_, is_ready<std::shared_future<Status>>);
  if (reads_a_name(shipment.program)) name_readers_.push_back(shared);
  unanswered_.push_back(std::async(
      std::launch::async, [this, held, outcome = std::move(outcome), shipment = std::move(shipment),
                           written = std::move(written)]() mutable {
        Status status = execute(shipment, *held, {}).status();
        shipment = {};
        written.clear();
        outcome.set_value(std::move(status));
      }));

  while (!unanswered_.empty() && is_ready(unanswered_.front())) unanswered_.pop_front();
  if (unanswered_.size() <= kMostUnanswered) return OkStatus();
  const std::future<void> oldest = std::move(unanswered_.front());
  unanswered_.pop_front();
  lock.unlock();
  oldest.wait();
  return OkStatus();
}

}  // namespace telemat::detail
