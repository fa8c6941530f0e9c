#pragma once

#include "server/scheduler/gates.h"

namespace telemat {

/// Clears the way for a job that lacks room, or whose inputs are in host memory. On a device one
/// job at a time has the turn for that, and keeps it and its inputs until it starts, so two jobs
/// never send away each other's.
class Swapper {
 public:
  enum class Progress : std::uint8_t {
    kWaiting,
    kReady,   ///< It has room and its inputs.
    kNoRoom,  ///< Spilling cannot help just now, and nothing was spilled.
  };

  Swapper(Fleet& fleet, Allocator& allocator, Spills& spills)
      : fleet_(fleet), allocator_(allocator), spills_(spills) {}

  /// For each pass over the waiting jobs, once the job's inputs are whole. An error is the job's
  /// own, unless it is a device's fault.
  StatusOr<Progress> advance(Job& job, Gates& gates);

  /// Refuses a job for which no spilling could ever make room.
  Status check(const Job& job) const;

  /// The unfinished uploads of its tenant on its devices, which can be spilled once they are whole.
  std::vector<std::weak_ptr<Value>> uploads_beside(const Job& job) const;

  /// Whether any tensor is on its way out or back.
  bool busy() const { return spills_.busy(); }

 private:
  bool take_turn(Job& job, Gates& gates);

  Fleet& fleet_;
  Allocator& allocator_;
  Spills& spills_;
};

}  // namespace telemat
