#include "server/engine/engine.h"

#include "server/engine/warm_up.h"

namespace telemat {
namespace {

constexpr std::chrono::milliseconds kSweepInterval{25};

/// Starting from the wall clock keeps a restarted server from repeating a generation.
std::uint64_t first_generation() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds{1};
}

Status stopping() { return error(reason::kStopping, "the server is stopping"); }

}  // namespace

StatusOr<std::unique_ptr<Engine>> Engine::open(Devices devices, EngineOptions options) {
  const Limits& limits = options.limits;
  const SchedulerOptions scheduling{.transfer_bytes = limits.pinned_memory,
                                    .job_bytes = 2 * (limits.max_message + kMaxReplyBytes),
                                    .peer_access = options.peer_access,
                                    .plan_steps = 4 * limits.max_kernels};
  ASSIGN_OR_RETURN(std::unique_ptr<Scheduler> scheduler, Scheduler::open(devices, scheduling));
  for (const auto& device : devices) warm_up(*device);
  return std::make_unique<Engine>(std::move(devices), std::move(scheduler), std::move(options));
}

Engine::Engine(Devices devices, std::unique_ptr<Scheduler> scheduler, EngineOptions options)
    : note_(std::move(options.note)),
      on_fault_(std::move(options.on_fault)),
      local_directory_(std::move(options.local_directory)),
      state_{options.limits, std::move(devices), std::move(scheduler),
             Names(first_generation(), options.limits.max_tensors),
             Leases({options.limits.max_leases, options.limits.max_tensors,
                     options.limits.pending_timeout})} {
  state_.loop.start([this] { return advance(); });
}

Engine::~Engine() {
  close();
  state_.loop.stop();
}

Loop::Outlook Engine::advance() {
  const Time now = state_.loop.now();
  if (now >= next_sweep_) {
    next_sweep_ = now + kSweepInterval;
    state_.leases.expire(now);
    uploads_.expire();
  }
  Pace pace = Pace::kIdle;
  do {
    jobs_.advance();
    pace = state_.scheduler->advance(now);
    if (const Status& fault = state_.scheduler->fault(); !fault.ok() && healthy_.exchange(false)) {
      const Status refusal = error(reason::kStopping, fault.message());
      refuse_from_now(refusal);
      uploads_.fail_all(refusal);
      if (on_fault_) {
        state_.loop.complete<bool>([this](const auto& lost) { on_fault_(lost.status()); }, fault);
      }
    }
    if (!state_.accepting.ok()) state_.leases.fail_awaited(state_.accepting);
  } while (state_.leases.run_waiters() || jobs_.can_advance());
  return {pace, state_.leases.size() > 0 || uploads_.any(), state_.scheduler->copying()};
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
  state_.scheduler->close(stopping());
}

ServerStatus Engine::status() {
  ServerStatus status;
  status.instance = instance_;
  status.version = version();
  status.uptime_seconds = to_seconds(Clock::now() - started_);
  status.limits = to_map(state_.limits);
  status.operations = supported_operations();
  status.shared_memory_bytes = shared_memory_bytes_;
  // Live readings take milliseconds, so they are made outside the lock.
  for (const auto& device : state_.devices) status.devices.push_back(device->describe());

  const Loop::Turn turn(state_.loop);
  status.ready = state_.accepting.ok();
  status.note = status.ready ? note_ : std::string(state_.accepting.message());
  state_.scheduler->report(status);
  status.jobs = jobs_.size();
  status.leases = state_.leases.size();
  status.leased_tensors = state_.leases.ids();
  status.named_tensors = state_.names.size();
  status.uploads = uploads_.size();
  return status;
}

}  // namespace telemat
