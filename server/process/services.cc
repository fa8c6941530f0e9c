#include "server/process/services.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>

#include "core/host_memory.h"

namespace telemat {
namespace {

/// After a fault, a copy that was under way may never be answered, so these are not waited for
/// long.
constexpr Duration kLocalFlushTime = std::chrono::milliseconds{20};

/// Clients know the ports, and must not find themselves on the CPU because a GPU is still unwell.
void pin_choices(const Handover& handover, Flags& flags) {
  using Backend = DeviceChoice::Backend;
  if (handover.restarts == 0) return;
  if (flags.devices.backend == Backend::kAuto) {
    flags.devices.backend = handover.backend == "cpu" ? Backend::kCpu : Backend::kCuda;
  }
  for (std::size_t i = 0; i < std::min(flags.listen.size(), handover.ports.size()); ++i) {
    flags.listen[i].port = handover.ports[i];
  }
  if (flags.http) flags.http->port = handover.http_port;
}

Status check_addresses(const Flags& flags) {
  std::vector<Address> addresses = flags.listen;
  if (flags.http) addresses.push_back(*flags.http);
  for (const Address& address : addresses) {
    RETURN_IF_ERROR(check_exposure(flags.security, address));
    RETURN_IF_ERROR(address.check());
  }
  return OkStatus();
}

std::size_t default_spill_bytes(const Devices& devices) {
  std::size_t bytes = 0;
  for (const auto& device : devices) bytes += device->capacity_bytes();
  return std::min(bytes, host_memory_bytes() / 4);
}

void log_devices(const ServerStatus& status) {
  for (const DeviceStatus& device : status.devices) {
    spdlog::info("device {} ({}): {}, {} to use", device.index, device.backend, device.name,
                 format_bytes(device.memory_limit_bytes));
  }
  const auto unlike = [&](const DeviceStatus& device) {
    return device.name != status.devices[0].name;
  };
  if (std::ranges::any_of(status.devices, unlike)) {
    spdlog::warn(
        "the devices are of several models, so a result's last bits may depend on which one ran "
        "it");
  }
  std::map<std::string, std::size_t> relayed;
  for (const PeerLink& link : status.links) {
    if (!link.direct) ++relayed[link.note];
  }
  for (const auto& [note, count] : relayed) {
    spdlog::warn("{} of {} links go through host memory: {}", count, status.links.size(), note);
  }
}

/// Null if there is no socket. Only one that was asked for by its folder is worth stopping for,
/// since clients do without.
StatusOr<std::unique_ptr<local::LocalServer>> start_local_server(Engine& engine) {
  if (!engine.local_directory()) return nullptr;
  auto server = local::LocalServer::start(engine);
  if (server.ok()) {
    spdlog::info("serving shared memory on {}", (*server)->address());
  } else if (engine.local_directory()->empty()) {
    spdlog::warn("no shared memory: {}", std::string(server.status().message()));
    return nullptr;
  }
  return server;
}

}  // namespace

Status Services::start(Flags flags, const OpenDevices& open_devices, Handover& handover,
                       std::function<void()> on_fault) {
  pin_choices(handover, flags);
  security_ = flags.security;
  ASSIGN_OR_RETURN(AccessRules rules, load_security(security_));
  RETURN_IF_ERROR(check_addresses(flags));

  ASSIGN_OR_RETURN(Devices devices, open_devices(flags, handover.note));
  flags.limits.spill_memory = flags.spill_memory.value_or(default_spill_bytes(devices));
  EngineOptions options{.limits = flags.limits,
                        .note = handover.note,
                        .on_fault =
                            [on_fault = std::move(on_fault)](const Status& fault) {
                              spdlog::error("{}", std::string(fault.message()));
                              on_fault();
                            },
                        .peer_access = flags.peer_access,
                        .local_directory = flags.local_directory,
                        .data_dir = flags.data_dir,
                        .restarts = handover.restarts};
  ASSIGN_OR_RETURN(engine_, Engine::open(std::move(devices), std::move(options)));
  engine_->access().set(std::move(rules));
  spdlog::info("telemat {}, instance {}", version(), engine_->instance());
  const ServerStatus status = engine_->status();
  log_devices(status);
  handover.instance = status.instance;
  handover.backend = status.devices[0].backend;
  return listen(flags, handover);
}

Status Services::listen(const Flags& flags, Handover& handover) {
  ASSIGN_OR_RETURN(local_, start_local_server(*engine_));
  std::vector<std::string> addresses(flags.listen.size());
  std::ranges::transform(flags.listen, addresses.begin(), &Address::to_string);
  ASSIGN_OR_RETURN(rpc_, rpc::RpcServer::start(*engine_, addresses, flags.rpc_threads));
  handover.ports = rpc_->ports();
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    spdlog::info("serving gRPC on {}", Address{flags.listen[i].host, rpc_->ports()[i]}.to_string());
  }
  if (!flags.http) return OkStatus();
  ASSIGN_OR_RETURN(http_, http::HttpServer::start(*engine_, flags.http->host, flags.http->port));
  handover.http_port = http_->port();
  spdlog::info("serving HTTP on {}", Address{flags.http->host, http_->port()}.to_string());
  return OkStatus();
}

void Services::reload() { reload_security(security_, engine_->access()); }

void Services::drain(Time deadline) {
  if (local_) local_->drain({});  // As in `flush`.
  engine_->stop_accepting();
  rpc_->drain(deadline);
  if (local_) local_->drain(deadline);
  engine_->jobs().drain(deadline);
}

void Services::flush(Time deadline) {
  // Its file goes first, in case the rest never returns.
  if (local_) local_->drain({});
  rpc_->drain(deadline);
  if (local_) local_->drain(Clock::now() + kLocalFlushTime);
  engine_->stop_accepting();
}

}  // namespace telemat
