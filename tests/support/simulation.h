// A backend for tests. Its streams move only when told to, in an order that a seed chooses. It
// does the CPU kernels' arithmetic, and reports every breach of the Device interface's rules.
#pragma once

#include <deque>
#include <map>
#include <random>
#include <set>

#include "server/device/device.h"
#include "tests/support/race_detector.h"

namespace telemat::testing {

class SimulatedDevice;

/// It must outlive its devices. One thread at a time may use it and them.
class Simulation {
 public:
  enum class Flaw : std::uint8_t { kMissing, kCorrupting };
  enum class Call : std::uint8_t { kAllocate, kCopy, kLaunch, kWait, kPoll };

  struct Options {
    std::size_t devices = 1;
    std::size_t capacity_bytes = std::size_t{1} << 20;
    std::uint64_t seed = 1;
    Rates rates{};
    std::map<std::pair<std::size_t, std::size_t>, Flaw> flaws{};  ///< By source and destination.
  };

  struct QueuedLaunch {
    Stream stream;
    Launch launch;
  };

  explicit Simulation(Options options);

  /// Call it once.
  Devices open_devices();

  /// Runs the next piece of work of one stream. False if none can move.
  bool step();
  void run_all();

  /// After `skip` more such calls, one fails. Once one has failed with kDeviceFault, every poll
  /// does.
  void fail(Call call, std::size_t skip, Status status) {
    failures_[call] = {skip, std::move(status)};
  }
  void stop_failing() { failures_.clear(); }

  /// Faults for the simulation itself to catch. After `skip` more waits, one does nothing.
  void drop_wait(std::size_t skip) { fail(Call::kWait, skip, absl::CancelledError()); }
  /// Every event claims to be reached, so that memory is freed while it is in use.
  bool hasty_events = false;
  static std::unique_ptr<Event> unrecorded_event();

  bool compiled = true;  ///< What every launchable answers to `ready`.

  const std::vector<std::string>& violations() const { return races_.violations(); }
  /// Device memory, on all the devices.
  std::size_t allocated_bytes() const;
  const std::vector<QueuedLaunch>& launches() const { return launches_; }

 private:
  friend class SimulatedDevice;
  class Mark;

  /// Gives false if it cannot run yet.
  using Task = std::function<bool()>;

  Status attempt(Call call);
  Buffer allocate(std::size_t size, std::optional<std::size_t> device);

  Options options_;
  std::mt19937_64 random_;
  RaceDetector races_;
  std::vector<std::deque<Task>> streams_;
  std::vector<double> speeds_;  ///< By stream: how likely it is to move.
  std::vector<std::size_t> allocated_;
  std::set<std::pair<std::size_t, std::size_t>> connected_;
  std::map<Call, std::pair<std::size_t, Status>> failures_;
  Status fault_;
  std::vector<QueuedLaunch> launches_;
  std::vector<std::shared_ptr<std::byte>> quarantine_;  ///< Freed too early, and so still in use.
};

}  // namespace telemat::testing
