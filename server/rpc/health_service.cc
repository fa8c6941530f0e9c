// The standard health service. gRPC's own comes with threads that take turns at reading the
// sockets, which would put a wake-up on the path of every job.
#include <algorithm>
#include <array>

#include "grpc/health/v1/health.pb.h"
#include "server/rpc/call.h"

namespace telemat::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using Health = grpc::health::v1::HealthCheckResponse;

/// Anyone may ask, and a watch keeps its request for as long as it likes.
constexpr std::size_t kLargestHealthRequest = 4096;

Health::ServingStatus health_of(Call& call, const std::string& service) {
  const auto belongs = [&](const Method& method) { return method.service() == service; };
  if (!service.empty() && std::ranges::none_of(all_methods(), belongs)) {
    return Health::SERVICE_UNKNOWN;
  }
  return call.draining() || !call.engine().ready() ? Health::NOT_SERVING : Health::SERVING;
}

grpc::ByteBuffer health_frame(Health::ServingStatus status) {
  Health health;
  health.set_status(status);
  return wire::serialize(health);
}

Task check_health(Call& call) {
  HealthCheckRequest request;
  const Status status = co_await call.receive(request, kLargestHealthRequest);
  CO_RETURN_IF_ERROR(status);
  const Health::ServingStatus health = health_of(call, request.service());
  if (health == Health::SERVICE_UNKNOWN) {
    co_return error(reason::kNameNotFound, "there is no service ", quote(request.service()));
  }
  co_return call.reply_frame(health_frame(health));
}

Task watch_health(Call& call) {
  HealthCheckRequest request;
  const Status status = co_await call.receive(request, kLargestHealthRequest);
  CO_RETURN_IF_ERROR(status);
  Pending<bool> change = call.pending<bool>();
  call.on_drain([done = change.completion()] { done(true); });
  const Health::ServingStatus health = health_of(call, request.service());
  const grpc::ByteBuffer first = health_frame(health);
  const bool open = co_await call.write(first);
  call.await_engine();
  if (!open) co_return error(reason::kCallCancelled, "the watcher went away");
  const StatusOr<bool> changed = co_await change;
  CO_RETURN_IF_ERROR(changed.status());
  if (health == Health::SERVING) {
    const grpc::ByteBuffer last = health_frame(Health::NOT_SERVING);
    co_await call.write(last);
  }
  co_return error(reason::kStopping, "the server is stopping");
}

}  // namespace

std::span<const Method> health_methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {.path = "/grpc.health.v1.Health/Check", .handler = check_health, .is_public = true},
      {.path = "/grpc.health.v1.Health/Watch",
       .handler = watch_health,
       .is_pipeline = true,
       .notices_end = true,
       .is_public = true},
  });
  return kMethods;
}

}  // namespace telemat::rpc
