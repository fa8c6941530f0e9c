#include "server/process/supervisor.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <optional>

#include "server/device/workers.h"
#include "server/engine/watchdog.h"
#include "server/process/events.h"
#include "server/process/restart.h"
#include "server/process/services.h"

namespace telemat {
namespace {

/// For sending the answers after a fault. Only a peer that stalls, or a stuck engine, uses it up.
constexpr Duration kFlushTime = std::chrono::milliseconds{500};

/// Runs on the main thread. Once the services are up it never takes the engine's lock, which a
/// device call may hold for ever: what needs that is left to `errands_`.
class Supervisor {
 public:
  Supervisor(const Flags& flags, char** argv) : flags_(flags), argv_(argv) {}

  Status run(const OpenDevices& open_devices) {
    if (handover_.stop || !events_.sleep_until(handover_.not_before)) return OkStatus();
    const Status started =
        services_->start(flags_, open_devices, handover_, [this] { events_.ring(); });
    if (!started.ok()) {
      if (handover_.restarts == 0) return started;
      spdlog::error("cannot serve yet: {}", std::string(started.message()));
      plan_restart({});
      execute_again(argv_, handover_);
    }
    spdlog::info("ready");
    ready_at_ = Clock::now();
    errands_.emplace(1);
    while (!handover_.stop) {
      const Events::Kind event = next_event();
      if (event == Events::Kind::kReload) reload();
    }
    stop();
    return OkStatus();
  }

 private:
  /// Notes a stop signal, and does not return after a fault.
  Events::Kind next_event() {
    const Events::Kind event = events_.wait();
    if (event == Events::Kind::kStop) handover_.stop = true;
    if (!services_->healthy()) recover();
    return event;
  }

  void reload() {
    if (reload_due_.exchange(true)) return;
    errands_->post({}, [this] {
      reload_due_ = false;
      services_->reload();
    });
  }

  void stop() {
    spdlog::info("stopping: finishing the accepted work");
    // Freeing a device waits for its queued work, which may hang.
    const Watchdog watchdog(
        flags_.drain_timeout + flags_.limits.hang_timeout, [] { return 0; },
        [argv = argv_, handover = handover_] {
          spdlog::error("stopping has taken too long, so the rest is abandoned");
          execute_again(argv, handover);
        });
    errands_->post({}, [this, deadline = Clock::now() + flags_.drain_timeout] {
      services_->drain(deadline);
      drained_ = true;
      events_.ring();
    });
    while (!drained_) next_event();
    errands_.reset();
    if (!services_->healthy()) execute_again(argv_, handover_);
    services_.reset();
  }

  [[noreturn]] void recover() {
    const Time now = Clock::now();
    if (!handover_.stop) plan_restart(now - ready_at_);
    errands_->post({}, [this, deadline = now + kFlushTime] {
      services_->flush(deadline);
      flushed_ = true;
      events_.ring();
    });
    for (auto event = Events::Kind::kBell; !flushed_ && event != Events::Kind::kTimeout;) {
      event = events_.wait(now + 2 * kFlushTime);
      if (event == Events::Kind::kStop) handover_.stop = true;
    }
    // An engine that still answers can tell callers why. Otherwise the next image does the waiting.
    if (flushed_ && !handover_.stop) handover_.stop = !events_.sleep_until(handover_.not_before);
    execute_again(argv_, handover_);
  }

  void plan_restart(Duration served) {
    const Duration delay = handover_.back_off.after(served);
    handover_.not_before = Clock::now() + delay;
    ++handover_.restarts;
    spdlog::warn("restarting in {} s", to_seconds(delay));
  }

  const Flags& flags_;
  char** const argv_;
  Handover handover_ = take_over();
  Events events_;
  Time ready_at_;
  std::atomic<bool> reload_due_ = false;
  std::atomic<bool> drained_ = false;
  std::atomic<bool> flushed_ = false;
  std::optional<Services> services_{std::in_place};
  std::optional<Workers> errands_;
};

}  // namespace

Status supervise(const Flags& flags, char** argv, const OpenDevices& open_devices) {
  return Supervisor(flags, argv).run(open_devices);
}

}  // namespace telemat
