#pragma once

#include <mutex>
#include <string>

#include "core/clock.h"
#include "telemat/types.h"

namespace telemat::cli {

/// Where a command's time went, for --time.
class Stopwatch {
 public:
  enum class Stage : std::uint8_t { kRead, kWrite };

  /// Runs `action` as part of a stage. Whatever is in neither is the server's or the network's.
  template <class Action>
  auto during(Stage stage, Action action) {
    const Lap lap{stage == Stage::kRead ? reading_ : writing_};
    return action();
  }

  /// Any thread may call it.
  void add(const JobReport& job);

  std::string report();

 private:
  struct Lap {
    Duration& total;
    Time start = Clock::now();
    ~Lap() { total += Clock::now() - start; }
  };

  const Time start_ = Clock::now();
  Duration reading_{};
  Duration writing_{};
  std::mutex mutex_;
  JobReport jobs_;
};

}  // namespace telemat::cli
