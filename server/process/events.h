#pragma once

#include <cstdint>

#include "core/clock.h"
#include "server/local/descriptor.h"

namespace telemat {

/// What the main thread waits for: signals, and a bell that other threads ring. Linking this blocks
/// SIGTERM, SIGINT and SIGHUP in every thread from the start, so one that comes while nobody
/// waits is kept, even across an exec.
class Events {
 public:
  enum class Kind : std::uint8_t { kStop, kReload, kBell, kTimeout };

  /// Throws if the process is out of descriptors.
  Events();

  /// For a run that serves nothing: lets those signals end the process.
  static void unblock_signals();

  /// Any thread may call it, and it never waits.
  void ring() const;
  Kind wait(Time deadline = Time::max()) const;
  /// Returns false as soon as a stop signal comes, or if one has come already.
  bool sleep_until(Time deadline) const;

 private:
  local::Descriptor signals_;
  local::Descriptor bell_;
};

}  // namespace telemat
