#include "telemat/client.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "client/src/errand.h"
#include "client/src/job_service.h"
#include "client/src/outcome.h"
#include "client/src/raise.h"
#include "client/src/session.h"
#include "client/src/status_watch.h"
#include "core/shape.h"
#include "telemat/v1/tensor_service.pb.h"
#include "wire/status.h"
#include "wire/tensors.h"
#include "wire/tuning.h"

namespace telemat {

using detail::Access;
using detail::call_patiently;
using detail::raise_if_error;
using detail::Target;
using detail::value_or_raise;
using detail::Vertex;

namespace {

void check_bytes(std::span<const std::byte> bytes, const TensorType& type) {
  raise_if_error(check_type(type));
  if (bytes.size() == type.size_bytes()) return;
  raise_if_error(error(reason::kSizeMismatch, to_string(type), " takes ", type.size_bytes(),
                       " bytes, but the span has ", bytes.size()));
}

Placement placement(std::optional<std::uint32_t> device, const UploadOptions& options) {
  return {options.shard ? std::nullopt : device, options.shard};
}

/// protobuf cannot carry other text, and would fail with no word about the name.
std::string checked_utf8(const std::string& name, const char* what = "a name") {
  try {
    static_cast<void>(nlohmann::json(name).dump());  // It throws on anything but UTF-8.
  } catch (const nlohmann::json::type_error&) {
    raise_if_error(error(reason::kBadName, what, " must be valid UTF-8"));
  }
  return name;
}

Target put_target(const std::string& name, detail::VertexRef vertex, const PutOptions& options) {
  return {std::move(vertex), NameWrite{checked_utf8(name), options.if_generation, options.durable},
          options.shard};
}

/// Also makes the arrays that they fill.
detail::Targets fetch_targets(std::span<const Tensor> tensors, const detail::Session& session,
                              std::vector<Array>& arrays) {
  detail::Targets targets;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    targets.push_back({Access::vertex(tensor, session),
                       detail::Fetch{arrays.emplace_back(tensor.type()).bytes()}});
  }
  return targets;
}

TensorInfo describe(const detail::Connection& connection, const NamedId& id) {
  v1::GetTensorRequest request;
  wire::encode(TensorRef{id}, *request.mutable_tensor());
  v1::GetTensorResponse response;
  raise_if_error(call_patiently(connection, "TensorService/GetTensor", request, response));
  return value_or_raise(wire::decode(response.info()));
}

Status delete_name(const detail::Connection& connection, const NamedId& id) {
  v1::ListTensorsRequest probe;
  probe.set_prefix(id.name);
  probe.set_page_size(1);
  v1::DeleteTensorRequest request;
  wire::encode(TensorRef{id}, *request.mutable_tensor());
  Status lost;  // How a try ended that may have deleted the name.
  for (detail::Retry retry(connection);;) {
    // A failed call does not say whether it left, so a harmless one tries the connection first.
    v1::ListTensorsResponse listed;
    const detail::CallOptions options{.until = retry.deadline()};
    Status status = connection.call("TensorService/ListTensors", probe, listed, options);
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) {
      v1::DeleteTensorResponse response;
      status = connection.call("TensorService/DeleteTensor", request, response, options);
      if (status.ok()) return status;
      if (detail::leaves_doubt(status)) lost.Update(status);
    }
    if ((lost.ok() || id.generation) && retry.again(status)) continue;
    if (lost.ok()) return status;
    return detail::outcome_unknown(detail::Change::kDelete, id.name, lost,
                                   detail::leaves_doubt(status) ? OkStatus() : status);
  }
}

}  // namespace

Client::Client(const std::string& address, ClientOptions options)
    : session_(std::make_shared<detail::Session>(address, std::move(options))) {}

Client Client::on_device(std::uint32_t device) const {
  Client placed = *this;
  placed.device_ = device;
  return placed;
}

Client Client::batchable() const {
  Client merging = *this;
  merging.batchable_ = true;
  return merging;
}

Client Client::with_priority(int priority) const {
  if (priority < -kHighestPriority || priority > kHighestPriority) {
    raise_if_error(error(reason::kBadValue, "a priority is from ", -kHighestPriority, " to ",
                         kHighestPriority, ", not ", priority));
  }
  Client ranked = *this;
  ranked.priority_ = priority;
  return ranked;
}

detail::JobOptions Client::job_options() const { return {device_, batchable_, priority_}; }

detail::HostBlock Client::allocate_bytes(std::size_t count, std::size_t element_bytes) const {
  if (count > std::numeric_limits<std::ptrdiff_t>::max() / element_bytes) {
    raise_if_error(error(reason::kBadValue, "allocate: ", count, " elements of ", element_bytes,
                         " bytes are more than any memory holds"));
  }
  return value_or_raise(session_->allocate(count * element_bytes));
}

Tensor Client::upload_bytes(std::span<const std::byte> bytes, const TensorType& type,
                            const UploadOptions& options) const {
  check_bytes(bytes, type);
  return Access::wrap(session_,
                      value_or_raise(session_->upload(type, bytes, placement(device_, options))));
}

Tensor Client::borrow_bytes(std::span<const std::byte> bytes, const TensorType& type,
                            const UploadOptions& options) const {
  if (bytes.size() <= detail::kLargestInlineOperand) return upload_bytes(bytes, type, options);
  check_bytes(bytes, type);
  if (session_->spreads_jobs() && bytes.size() <= detail::kInlineOperandBudget && !device_ &&
      !options.shard) {
    // A job that is spread leaves it on no server, so later ones need a copy.
    return Access::wrap(session_, detail::copy_of(type, bytes));
  }
  const auto vertex = std::make_shared<Vertex>(ValueType{type}, InlineTensor{type, bytes});
  vertex->placement = placement(device_, options);
  return Access::wrap(session_, vertex);
}

Tensor Client::named(const std::string& name, std::optional<std::uint64_t> generation) const {
  const NamedId id{checked_utf8(name), generation};
  const ValueType type{describe(session_->connection(), id).type};
  return Access::wrap(session_, std::make_shared<Vertex>(type, id));
}

TensorInfo Client::put(const std::string& name, const Tensor& tensor,
                       const PutOptions& options) const {
  const Target target = put_target(name, Access::vertex(tensor, *session_), options);
  session_->late_readers().before_write();
  detail::Written written = value_or_raise(session_->run({&target, 1}, job_options(), {}));
  return {name, written.generation, tensor.type(), std::move(written.shards), written.durable};
}

TensorInfo Client::info(const std::string& name) const {
  return describe(session_->connection(), {checked_utf8(name)});
}

std::vector<TensorInfo> Client::list(const std::string& prefix, const std::string& tenant) const {
  std::vector<TensorInfo> tensors;
  v1::ListTensorsRequest request;
  request.set_prefix(checked_utf8(prefix));
  request.set_tenant(checked_utf8(tenant, "a tenant"));
  do {
    v1::ListTensorsResponse response;
    raise_if_error(
        call_patiently(session_->connection(), "TensorService/ListTensors", request, response));
    for (const v1::TensorInfo& info : response.tensors()) {
      tensors.push_back(value_or_raise(wire::decode(info)));
    }
    request.set_page_token(response.next_page_token());
  } while (!request.page_token().empty());
  return tensors;
}

void Client::remove(const std::string& name, std::optional<std::uint64_t> if_generation) const {
  const NamedId id{checked_utf8(name), if_generation};
  session_->late_readers().before_write();
  session_->pipeline().await_name_readers();
  raise_if_error(delete_name(session_->connection(), id));
}

JobInfo Client::submit(const std::string& name, const Tensor& tensor,
                       const SubmitOptions& options) const {
  const Target target = put_target(name, Access::vertex(tensor, *session_), options.put);
  session_->late_readers().before_write();
  session_->pipeline().await_name_readers();
  return value_or_raise(session_->submit(target, job_options(), options.timeout));
}

JobInfo Client::wait_job(const std::string& id,
                         std::optional<std::chrono::milliseconds> timeout) const {
  return value_or_raise(
      detail::wait_for_job(session_->connection(), checked_utf8(id, "a job's id"), timeout));
}

JobInfo Client::cancel_job(const std::string& id, const std::string& tenant) const {
  return value_or_raise(detail::cancel_job(session_->connection(), checked_utf8(id, "a job's id"),
                                           checked_utf8(tenant, "a tenant")));
}

std::vector<JobInfo> Client::jobs(const JobsOptions& options) const {
  return value_or_raise(detail::list_jobs(session_->connection(), options.all_tenants));
}

std::vector<Array> Client::get(std::span<const Tensor> tensors) const {
  std::vector<Array> arrays;
  const detail::Targets targets = fetch_targets(tensors, *session_, arrays);
  raise_if_error(session_->run(targets, job_options(), {}).status());
  return arrays;
}

Future<std::vector<Array>> Client::get_async(std::span<const Tensor> tensors) const {
  return Future<std::vector<Array>>([&](std::vector<Array>& arrays) {
    return start_errand(session_, fetch_targets(tensors, *session_, arrays), job_options());
  });
}

void Client::eval(std::span<const Tensor> tensors) const {
  std::vector<detail::VertexRef> vertices;
  for (const Tensor& tensor : tensors) vertices.push_back(Access::vertex(tensor, *session_));
  raise_if_error(session_->eval(vertices, job_options()));
}

void Client::wait(std::span<const Tensor> tensors) const {
  std::vector<Target> targets;
  for (const Tensor& tensor : tensors) {
    targets.push_back({Access::vertex(tensor, *session_), detail::Keep{}});
  }
  raise_if_error(session_->run(targets, job_options(), {}).status());
}

Explanation Client::explain(std::span<const Tensor> tensors) const {
  std::vector<Target> targets;
  targets.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    targets.push_back({Access::vertex(tensor, *session_), detail::Fetch{}});
  }
  return value_or_raise(session_->explain(targets, job_options()));
}

Explanation Client::explain_put(const std::string& name, const Tensor& tensor,
                                const PutOptions& options) const {
  const Target target = put_target(name, Access::vertex(tensor, *session_), options);
  return value_or_raise(session_->explain({&target, 1}, job_options()));
}

ServerStatus Client::status() const {
  v1::GetStatusResponse response;
  raise_if_error(call_patiently(session_->connection(), "StatusService/GetStatus",
                                v1::GetStatusRequest(), response));
  return wire::decode(response.status(), response.instance());
}

void Client::watch_status(const std::function<bool(const ServerStatus&)>& show,
                          std::chrono::milliseconds interval, const std::stop_token& stop) const {
  std::stop_source either;
  const auto end = [&] { either.request_stop(); };
  const std::stop_callback on_stop(stop, end);
  const std::stop_callback on_close(session_->closing(), end);
  raise_if_error(detail::watch_status(session_->connection(), show, interval, either.get_token()));
}

void Client::close() const { session_->close(); }

void tune_process() { wire::tune_process(); }

}  // namespace telemat
