// How a job would run. compute_service.proto describes each field.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "telemat/types.h"

namespace telemat {

/// Launches that differ only in which part of their tensors they work on.
struct PlannedKernel {
  std::uint32_t device = 0;
  std::string method{};
  std::vector<std::string> operations{};
  TensorType space{};
  std::uint64_t launches = 0;
  double estimated_seconds = 0;
};

struct PlannedDevice {
  std::uint32_t device = 0;
  std::uint64_t peak_bytes = 0;
  std::uint64_t kept_bytes = 0;
  std::uint64_t room_bytes = 0;
  double estimated_seconds = 0;
};

struct Explanation {
  std::uint32_t device = 0;
  std::vector<PlannedKernel> kernels{};
  std::uint64_t unlisted_launches = 0;
  std::vector<PlannedDevice> devices{};
  std::uint64_t peer_bytes = 0;
};

/// A few lines for people.
std::string to_string(const Explanation& explanation);

}  // namespace telemat
