// The service as a library: what the RPC and HTTP layers and the tests call.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "server/engine/access.h"
#include "server/engine/direct_copies.h"
#include "server/engine/jobs.h"
#include "server/engine/local_tickets.h"
#include "server/engine/state.h"
#include "server/engine/tensors.h"
#include "server/engine/uploads.h"
#include "server/engine/watchdog.h"
#include "telemat/status.h"

namespace telemat {

struct EngineOptions {
  Limits limits{};
  std::string note{};  ///< Shown in the status, such as why there is no GPU.
  /// Called once, on any thread, when a device is lost. Work in flight is answered by then, unless
  /// the loss is a call that holds the engine's lock and does not return. It must not use the
  /// engine.
  std::function<void(const Status&)> on_fault{};
  bool peer_access = true;  ///< Otherwise all copies between devices go through host memory.
  std::optional<std::string> local_directory{};  ///< Told to clients; see Engine::local_directory.
  std::optional<std::filesystem::path> data_dir{};  ///< Without it, nothing can be durable.
  std::uint32_t restarts = 0;                       ///< Shown in the status.
};

/// Thread-safe.
class Engine {
 public:
  static StatusOr<std::unique_ptr<Engine>> open(Devices devices, EngineOptions options);

  Engine(Devices devices, std::unique_ptr<Scheduler> scheduler, EngineOptions options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  Access& access() { return access_; }
  Jobs& jobs() { return jobs_; }
  Uploads& uploads() { return uploads_; }
  Tensors& tensors() { return tensors_; }
  DirectCopies& direct_copies() { return direct_copies_; }
  LocalTickets local_tickets() { return LocalTickets(state_); }

  /// As Device::pin does. The result must not outlive the engine.
  StatusOr<Buffer> pin(std::span<std::byte> memory) const { return state_.devices[0]->pin(memory); }
  /// How much of clients' memory is mapped. Whoever maps it keeps the count.
  std::atomic<std::size_t>& shared_memory_bytes() { return shared_memory_bytes_; }
  /// Where the local socket is, if there is one; empty for the abstract namespace.
  const std::optional<std::string>& local_directory() const { return local_directory_; }

  const std::string& instance() const { return instance_; }
  const Limits& limits() const { return state_.limits; }
  /// What the caller may see: unless it is an admin, only its own tenant's counts and files.
  ServerStatus status(const Caller& caller);
  ServerStatus status() { return status({.admin = true}); }
  /// The caller's, or for an admin everyone's.
  Tallies tallies(const Caller& caller);

  /// False once a device is lost.
  bool healthy() const { return healthy_; }
  /// False once new work is refused.
  bool ready() const { return ready_; }

  /// Refuses new jobs, leases and uploads. Those under way go on.
  void stop_accepting();
  /// Also answers everything that is still waiting.
  void close();

 private:
  Loop::Outlook advance();
  void refuse_from_now(const Status& status);
  void note_fault(const Status& fault);
  void report_fault(const Status& fault);
  Status stuck() const;
  std::vector<TenantStatus> tenants_seen_by(const Caller& caller);

  const std::string instance_ = random_id().substr(0, 16);
  const Time started_ = Clock::now();
  const std::string note_;
  const std::function<void(const Status&)> on_fault_;
  const std::optional<std::string> local_directory_;
  const std::uint32_t restarts_;
  EngineState state_;
  std::vector<DeviceStatus> facts_;  ///< Of the devices, without live readings.
  std::unique_ptr<Workers> spill_workers_;
  Access access_{state_};
  Jobs jobs_{state_};
  Uploads uploads_{state_};
  Tensors tensors_{state_};
  DirectCopies direct_copies_{state_};
  Time next_sweep_;
  bool fault_noted_ = false;
  std::atomic<bool> fault_reported_ = false;
  std::atomic<std::size_t> shared_memory_bytes_ = 0;
  std::atomic<bool> healthy_ = true;
  std::atomic<bool> ready_ = true;
  /// The scheduler notices a hung kernel, but not a call to a device that never returns.
  Watchdog watchdog_{state_.limits.hang_timeout, [this] { return state_.loop.current_turn(); },
                     [this] { report_fault(stuck()); }};
};

}  // namespace telemat
