// The calls of TensorService that move no bytes.
#include <google/protobuf/util/time_util.h>

#include <array>

#include "server/rpc/call.h"
#include "telemat/v1/tensor_service.pb.h"
#include "wire/tensors.h"

namespace telemat::rpc {
namespace {

using google::protobuf::util::TimeUtil;
using std::chrono::milliseconds;

constexpr std::size_t kLargestPage = 1000;

Status open_lease(Call& call, const v1::OpenLeaseRequest& request,
                  v1::OpenLeaseResponse& response) {
  const double seconds =
      request.has_ttl() ? static_cast<double>(request.ttl().seconds()) + request.ttl().nanos() / 1e9
                        : 60;
  if (seconds < 0.1 || seconds > 24 * 3600) {
    return error(reason::kBadRequest, "a lease may last from 0.1 s to a day, not ", seconds, " s");
  }
  const auto ttl = std::chrono::round<milliseconds>(std::chrono::duration<double>(seconds));
  ASSIGN_OR_RETURN(*response.mutable_lease(),
                   call.engine().tensors().open_lease(call.tenant(), ttl));
  *response.mutable_ttl() = TimeUtil::MillisecondsToDuration(ttl.count());
  if (const auto& directory = call.engine().local_directory()) {
    ASSIGN_OR_RETURN(const LocalTicket ticket,
                     call.engine().local_tickets().of_lease(call.tenant(), call.credentials(),
                                                            response.lease()));
    v1::LocalAccess& local = *response.mutable_local();
    local.set_directory(*directory);
    local.set_ticket(ticket.number);
    local.set_proof(ticket.proof);
  }
  return OkStatus();
}

Status renew_lease(Call& call, const v1::RenewLeaseRequest& request,
                   v1::RenewLeaseResponse& /*response*/) {
  const std::vector<std::uint64_t> release(request.release().begin(), request.release().end());
  return call.engine().tensors().renew_lease(call.tenant(), request.lease(), release);
}

Status close_lease(Call& call, const v1::CloseLeaseRequest& request,
                   v1::CloseLeaseResponse& /*response*/) {
  return call.engine().tensors().close_lease(call.tenant(), request.lease());
}

Status get_upload(Call& call, const v1::GetUploadRequest& request,
                  v1::GetUploadResponse& response) {
  ASSIGN_OR_RETURN(const UploadProgress progress,
                   call.engine().uploads().progress(call.tenant(), wire::decode(request.tensor())));
  response.set_received_bytes(progress.received_bytes);
  response.set_complete(progress.complete);
  for (const ByteRange& gap : progress.missing) {
    v1::ByteRange& range = *response.add_missing();
    range.set_offset(gap.offset);
    range.set_size_bytes(gap.size_bytes);
  }
  return OkStatus();
}

Task get_tensor(Call& call) {
  v1::GetTensorRequest request;
  const Status status = co_await call.receive(request);
  CO_RETURN_IF_ERROR(status);
  CO_ASSIGN_OR_RETURN(const TensorRef ref, wire::decode(request.tensor()));
  Pending<PinnedTensor> pending = call.pending<PinnedTensor>();
  call.engine().tensors().pin(call.tenant(), ref, call.until_cancelled(pending.completion()),
                              call.interest());
  CO_ASSIGN_OR_RETURN(const PinnedTensor tensor, co_await pending);
  v1::GetTensorResponse response;
  wire::encode(tensor->info, *response.mutable_info());
  co_return call.reply(response);
}

Status list_tensors(Call& call, const v1::ListTensorsRequest& request,
                    v1::ListTensorsResponse& response) {
  const Tenant& tenant = request.tenant().empty() ? call.tenant() : request.tenant();
  if (tenant != call.tenant() && !call.caller().admin) {
    return error(reason::kNotAdmin, "only an admin may list another tenant's names");
  }
  const std::size_t size = request.page_size() == 0
                               ? kLargestPage
                               : std::min<std::size_t>(request.page_size(), kLargestPage);
  std::vector<TensorInfo> page =
      call.engine().tensors().list(tenant, request.prefix(), request.page_token(), size + 1);
  if (page.size() > size) {
    page.pop_back();
    response.set_next_page_token(page.back().name);
  }
  for (const TensorInfo& info : page) wire::encode(info, *response.add_tensors());
  return OkStatus();
}

Task delete_tensor(Call& call) {
  v1::DeleteTensorRequest request;
  const Status status = co_await call.receive(request);
  CO_RETURN_IF_ERROR(status);
  CO_ASSIGN_OR_RETURN(const TensorRef ref, wire::decode(request.tensor()));
  Pending<std::monostate> pending = call.pending<std::monostate>();
  call.engine().tensors().erase(call.tenant(), ref, pending.completion());
  const StatusOr<std::monostate> erased = co_await pending;
  CO_RETURN_IF_ERROR(erased.status());
  v1::DeleteTensorResponse response;
  co_return call.reply(response);
}

}  // namespace

std::span<const Method> tensor_methods() {
#define TELEMAT_IMMEDIATE(name, answer)                                                          \
  {                                                                                              \
    "/telemat.v1.TensorService/" #name, immediate<v1::name##Request, v1::name##Response, answer> \
  }
  static constexpr auto kMethods = std::to_array<Method>({
      TELEMAT_IMMEDIATE(OpenLease, open_lease),
      TELEMAT_IMMEDIATE(RenewLease, renew_lease),
      TELEMAT_IMMEDIATE(CloseLease, close_lease),
      TELEMAT_IMMEDIATE(GetUpload, get_upload),
      TELEMAT_IMMEDIATE(ListTensors, list_tensors),
      {"/telemat.v1.TensorService/DeleteTensor", delete_tensor},
      {.path = "/telemat.v1.TensorService/GetTensor",
       .handler = get_tensor,
       .notices_end = true,
       .is_lookup = true},
  });
  return kMethods;
}

}  // namespace telemat::rpc
