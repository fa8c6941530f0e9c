#include "server/engine/engine.h"

#include <algorithm>

#include "core/status_fields.h"
#include "server/engine/warm_up.h"

namespace telemat {
namespace {

constexpr std::chrono::milliseconds kSweepInterval{25};
constexpr unsigned kSpillThreads = 3;

/// Starting from the wall clock keeps a restarted server from repeating a generation.
std::uint64_t first_generation() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds{1};
}

Status stopping() { return error(reason::kStopping, "the server is stopping"); }

DeviceStatus without_readings(DeviceStatus device) {
#define TELEMAT_FORGET(field) device.field.reset();
  TELEMAT_DEVICE_READINGS(TELEMAT_FORGET)
#undef TELEMAT_FORGET
  return device;
}

}  // namespace

StatusOr<std::unique_ptr<Engine>> Engine::open(Devices devices, EngineOptions options) {
  const Limits& limits = options.limits;
  SchedulerOptions scheduling{.transfer_bytes = limits.pinned_memory,
                              .job_bytes = 2 * (limits.max_message + kMaxReplyBytes),
                              .peer_access = options.peer_access,
                              .plan_steps = 4 * limits.max_kernels};
  scheduling.spill_bytes = limits.spill_memory;
  scheduling.hang_timeout = limits.hang_timeout;
  ASSIGN_OR_RETURN(std::unique_ptr<Scheduler> scheduler, Scheduler::open(devices, scheduling));
  for (const auto& device : devices) warm_up(*device);
  const std::optional<std::filesystem::path> data_dir = options.data_dir;
  auto engine =
      std::make_unique<Engine>(std::move(devices), std::move(scheduler), std::move(options));
  if (data_dir) RETURN_IF_ERROR(engine->state_.durables.open(*data_dir));
  return engine;
}

Engine::Engine(Devices devices, std::unique_ptr<Scheduler> scheduler, EngineOptions options)
    : note_(std::move(options.note)),
      on_fault_(std::move(options.on_fault)),
      local_directory_(std::move(options.local_directory)),
      restarts_(options.restarts),
      state_{options.limits, std::move(devices), std::move(scheduler),
             Names(first_generation(), options.limits.max_tensors, options.limits.several_tenants),
             Leases({options.limits.max_leases, options.limits.max_tensors,
                     options.limits.pending_timeout, options.limits.several_tenants})} {
  for (const auto& device : state_.devices) facts_.push_back(without_readings(device->describe()));
  if (state_.limits.spill_memory > 0) {
    spill_workers_ = std::make_unique<Workers>(kSpillThreads);
    state_.scheduler->delegate_to(
        [this](std::function<void()> work) { spill_workers_->post({}, std::move(work)); });
  }
  state_.loop.start([this] { return advance(); });
}

Engine::~Engine() {
  close();
  state_.durables.stop();
  state_.loop.stop();
}

Loop::Outlook Engine::advance() {
  const Time now = state_.loop.now();
  if (now >= next_sweep_) {
    next_sweep_ = now + kSweepInterval;
    state_.leases.expire(now);
    uploads_.expire();
  }
  if (!healthy_ && !fault_noted_) note_fault(stuck());  // The call has returned after all.
  Pace pace = Pace::kIdle;
  do {
    state_.durables.advance();
    jobs_.advance();
    pace = state_.scheduler->advance(now);
    if (!state_.scheduler->fault().ok() && !fault_noted_) note_fault(state_.scheduler->fault());
    if (!state_.accepting.ok()) state_.leases.fail_awaited(state_.accepting);
  } while (state_.leases.run_waiters() || jobs_.can_advance() || state_.durables.can_advance());
  return {pace, state_.leases.size() > 0 || uploads_.any() || jobs_.has_timers(),
          state_.scheduler->copying()};
}

void Engine::note_fault(const Status& fault) {
  fault_noted_ = true;
  healthy_ = false;
  const Status refusal = error(reason::kStopping, fault.message());
  refuse_from_now(refusal);
  uploads_.fail_all(refusal);
  state_.durables.close(refusal);
  state_.scheduler->close(refusal);
  state_.loop.complete<bool>([this](const auto& lost) { report_fault(lost.status()); }, fault);
}

/// Any thread may call it, with or without a turn.
void Engine::report_fault(const Status& fault) {
  healthy_ = false;
  ready_ = false;
  if (!fault_reported_.exchange(true) && on_fault_) on_fault_(fault);
}

Status Engine::stuck() const {
  return error(reason::kDeviceFault, "the server has been stuck for ",
               to_seconds(state_.limits.hang_timeout),
               " s (--hang-timeout), most likely in a call to a device, and is restarting");
}

void Engine::refuse_from_now(const Status& status) {
  state_.accepting.Update(status);
  ready_ = false;
}

void Engine::stop_accepting() {
  const Loop::Turn turn(state_.loop);
  refuse_from_now(stopping());
}

void Engine::close() {
  const Loop::Turn turn(state_.loop);
  refuse_from_now(stopping());
  uploads_.fail_all(stopping());
  state_.durables.close(stopping());
  state_.scheduler->close(stopping());
}

std::vector<TenantStatus> Engine::tenants_seen_by(const Caller& caller) {
  std::map<Tenant, TenantStatus> all;
  all.try_emplace(caller.tenant);
  for (const auto& [tenant, terms] : state_.terms) all.try_emplace(tenant);
  jobs_.report(all);
  uploads_.report(all);
  state_.leases.report(all);
  state_.names.report(all);
  state_.durables.report(all);
  state_.scheduler->report(all);
  for (const auto& [tenant, tally] : state_.tallies) {
    all[tenant].uploaded_bytes = tally.uploaded_bytes;
    all[tenant].downloaded_bytes = tally.downloaded_bytes;
  }
  std::vector<TenantStatus> seen;
  for (auto& [tenant, entry] : all) {
    // The server's own work has a tenant with no name.
    if (tenant.empty() || (!caller.admin && tenant != caller.tenant)) continue;
    const Terms terms = state_.terms_of(tenant);
    entry.name = tenant;
    entry.weight = terms.weight;
    entry.memory_quota_bytes = terms.memory_bytes;
    entry.disk_quota_bytes = terms.disk_bytes;
    seen.push_back(std::move(entry));
  }
  return seen;
}

Tallies Engine::tallies(const Caller& caller) {
  const Loop::Turn turn(state_.loop);
  Tallies seen{{caller.tenant, state_.tallies[caller.tenant]}};
  if (caller.admin) seen.insert(state_.tallies.begin(), state_.tallies.end());
  return seen;
}

ServerStatus Engine::status(const Caller& caller) {
  ServerStatus status;
  status.instance = instance_;
  status.version = version();
  status.uptime_seconds = to_seconds(Clock::now() - started_);
  status.limits = to_map(state_.limits);
  status.operations = supported_operations();
  status.shared_memory_bytes = shared_memory_bytes_;
  status.restarts = restarts_;
  // Live readings take milliseconds, so they are made outside the lock. A lost device may never
  // give them.
  status.devices = facts_;
  if (healthy_) std::ranges::transform(state_.devices, status.devices.begin(), &Device::describe);

  const Loop::Turn turn(state_.loop);
  status.ready = state_.accepting.ok();
  status.note = status.ready ? note_ : std::string(state_.accepting.message());
  state_.scheduler->report(status);
  status.damaged_files = state_.durables.damaged_files(caller);
  status.recent_jobs = jobs_.recent(caller);
  status.tenants = tenants_seen_by(caller);
  for (const TenantStatus& tenant : status.tenants) {
    status.jobs += tenant.jobs;
    status.leases += tenant.leases;
    status.leased_tensors += tenant.leased_tensors;
    status.named_tensors += tenant.named_tensors;
    status.uploads += tenant.uploads;
  }
  return status;
}

}  // namespace telemat
