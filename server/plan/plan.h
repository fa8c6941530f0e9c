// A plan: the graph of steps that carries out one program.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <variant>
#include <vector>

#include "core/error.h"
#include "core/launch.h"
#include "core/program.h"

namespace telemat {

using BufferId = std::size_t;
using StepId = std::size_t;

/// The bytes of a dense tensor that one device holds: whole rows.
struct Extent {
  std::size_t device = 0;
  ByteRange bytes{};
  bool operator==(const Extent&) const = default;
};

/// One extent of a program input that is on the server.
struct InputExtent {
  std::size_t input = 0;
  std::size_t extent = 0;
  bool replica = false;
};

/// Device memory that a plan uses.
struct PlannedBuffer {
  std::size_t device = 0;
  std::size_t size_bytes = 0;
  /// Set if it exists already. Otherwise the first step to write it allocates it.
  std::optional<InputExtent> resident{};
  /// It outlives the job. Otherwise it is freed when its last step has finished.
  bool kept = false;
  /// If either is set, it takes no device memory and no copy: kernels use it in pinned memory.
  std::optional<std::size_t> inline_input{};  ///< It is all of this input.
  std::optional<std::size_t> reply_output{};  ///< It is all of this output.

  bool in_place() const { return inline_input || reply_output; }
};

/// The bytes of one buffer that a step may touch.
struct Region {
  BufferId buffer = 0;
  ByteRange bytes{};
};

/// Copies an inline input to the device.
struct CopyIn {
  std::size_t input = 0;
};

/// Integers that must all lie in [lowest, lowest + count), where `count` is at least 1.
struct RangeCheck {
  std::int64_t lowest = 0;
  std::uint64_t count = 1;
  Reason reason = reason::kIndexOutOfRange;
  std::string before{};  ///< The message is this, the integer, and `after`.
  std::string after{};

  /// Added to each with wrapping, it makes all those in range less than all the others.
  std::int64_t shift() const {
    return static_cast<std::int64_t>((std::uint64_t{1} << 63) - static_cast<std::uint64_t>(lowest));
  }

  /// Given the greatest of them after the shift.
  Status verdict(std::int64_t greatest) const {
    const std::uint64_t above = static_cast<std::uint64_t>(greatest) + (std::uint64_t{1} << 63);
    if (above < count) return OkStatus();
    return error(reason, before, static_cast<std::int64_t>(above + lowest), after);
  }
};

/// Copies the next rows of a result to the host, for the reply, or else an int64 for a check.
struct CopyOut {
  std::size_t output = 0;
  std::optional<std::size_t> check{};
};

/// Copies from a buffer on any device to one on the step's.
struct CopyAcross {};

struct Step {
  std::size_t device = 0;  ///< All that it touches is here, but for the source of a CopyAcross.
  std::variant<CopyIn, CopyOut, CopyAcross, Launch> action;
  std::vector<Region> reads{};  ///< For a launch, one for each input that has a buffer.
  std::optional<Region> write{};
  /// Earlier steps that write what this one reads. A device runs a job's steps of one kind in
  /// order, so the last of each kind stands for the rest.
  std::vector<StepId> after{};
  double seconds = 0;  ///< An estimate.
  /// If not 0, the step writes a kept buffer that is all of an output, whose first bytes, so many,
  /// are final once it has finished. It grows from one such step to the next, and stays below the
  /// buffer's size.
  std::uint64_t settled_bytes = 0;
};

/// What a plan asks of one device.
struct Demand {
  std::size_t peak_bytes = 0;  ///< The most that the job holds at once, scratch aside.
  std::size_t kept_bytes = 0;  ///< The part of that which outlives it.
  double seconds = 0;
};

struct Plan {
  std::size_t home = 0;  ///< The device for all that is not sharded.
  std::vector<PlannedBuffer> buffers;
  /// In an order that respects `after`, and in which no device exceeds its peak.
  std::vector<Step> steps;
  /// For each output of the program, its extents in order if it is kept, and otherwise nothing.
  std::vector<std::vector<BufferId>> outputs;
  std::vector<Demand> demands;  ///< By device.
  std::vector<RangeCheck> checks;
};

/// The estimated time of the steps on its busiest device.
inline double longest_seconds(const Plan& plan) {
  return std::ranges::max(plan.demands, {}, &Demand::seconds).seconds;
}

/// By buffer, how many times the steps read or write it.
inline std::vector<std::size_t> count_uses(const Plan& plan) {
  std::vector<std::size_t> uses(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const Region& read : step.reads) ++uses[read.buffer];
    if (step.write) ++uses[step.write->buffer];
  }
  return uses;
}

/// What a buffer takes from a device's memory.
constexpr std::size_t allocated_size(std::size_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

}  // namespace telemat
