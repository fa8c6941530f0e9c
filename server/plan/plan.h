// A plan: the graph of steps that carries out one program on one device.
#pragma once

#include <cstddef>
#include <optional>
#include <variant>
#include <vector>

#include "core/launch.h"
#include "core/program.h"

namespace telemat {

using BufferId = std::size_t;
using StepId = std::size_t;

/// Device memory that a plan uses.
struct PlannedBuffer {
  std::size_t size_bytes = 0;
  /// The program input that already holds it. Otherwise the first step to write it allocates it.
  std::optional<std::size_t> resident_input{};
  /// It outlives the job. Otherwise it is freed when its last step has finished.
  bool kept = false;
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

/// Copies a result to the host, for the reply.
struct CopyOut {
  std::size_t output = 0;
};

struct Step {
  std::variant<CopyIn, CopyOut, Launch> action;
  std::vector<Region> reads{};  ///< For a launch, one for each of its inputs.
  std::optional<Region> write{};
  std::vector<StepId> after{};  ///< The earlier steps that write what this one reads.
  double seconds = 0;           ///< An estimate.
};

struct Plan {
  std::vector<PlannedBuffer> buffers;
  std::vector<Step> steps;        ///< In an order that respects `after`.
  std::vector<BufferId> outputs;  ///< For each output of the program, its dense buffer.
  std::size_t peak_bytes = 0;     ///< The most that the job holds at once, scratch aside.
  double seconds = 0;
};

/// What a buffer takes from a device's memory.
constexpr std::size_t allocated_size(std::size_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

}  // namespace telemat
