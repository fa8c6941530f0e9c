// Judges the order of work on simulated streams as it is queued. A vector clock for each stream
// says what is certain to have happened before, so a race is found even if it does no harm.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/range_set.h"
#include "tests/support/footprint.h"

namespace telemat::testing {

class RaceDetector {
 public:
  /// For each stream, how many of its accesses have happened.
  using Moment = std::vector<std::uint64_t>;

  explicit RaceDetector(std::size_t streams) : streams_(streams, Moment(streams)), host_(streams) {}

  /// Memory with no device is pinned. The host's own use of that is not seen.
  void allocate(const std::byte* start, std::size_t size, std::optional<std::size_t> device);
  void free(const std::byte* start);

  /// The bytes must be pinned, if `or_pinned`, or else on `device`.
  struct Access {
    const std::byte* start;
    Footprint bytes;  ///< From the start.
    std::size_t device;
    bool or_pinned = false;
  };
  /// Says whether the bytes exist, so that the work can run.
  bool read(std::size_t stream, const Access& access) { return touch(stream, access, false); }
  bool write(std::size_t stream, const Access& access) { return touch(stream, access, true); }

  Moment record(std::size_t stream);
  void wait(std::size_t stream, const Moment& event) { join(streams_[stream], event); }
  /// The host has seen `event` reached, so all that it queues from now on comes after.
  void observe(const Moment& event) { join(host_, event); }

  void report(std::string violation) { violations_.push_back(std::move(violation)); }
  const std::vector<std::string>& violations() const { return violations_; }

 private:
  struct Use {
    std::size_t stream;
    std::uint64_t count;
    Footprint bytes;
    bool write;

    bool before(const Moment& moment) const { return count <= moment[stream]; }
  };
  struct Block {
    std::size_t size;
    std::optional<std::size_t> device;
    RangeSet written{};
    std::vector<Use> uses{};
  };

  static void join(Moment& into, const Moment& other);
  bool touch(std::size_t stream, const Access& access, bool write);

  std::vector<Moment> streams_;
  Moment host_;
  std::map<const std::byte*, Block> blocks_;
  std::vector<std::string> violations_;
};

}  // namespace telemat::testing
