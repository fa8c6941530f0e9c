#include "server/rpc/call.h"
#include "wire/status.h"

namespace telemat::rpc {
namespace {

Status get_status(Call& call, const v1::GetStatusRequest& /*request*/,
                  v1::GetStatusResponse& response) {
  wire::encode(call.engine().status(call.caller()), response);
  return OkStatus();
}

}  // namespace

std::span<const Method> status_methods() {
  static constexpr Method kMethod{
      "/telemat.v1.StatusService/GetStatus",
      immediate<v1::GetStatusRequest, v1::GetStatusResponse, get_status>};
  return {&kMethod, 1};
}

}  // namespace telemat::rpc
