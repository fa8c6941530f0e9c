// A job on a server. job_service.proto describes each field.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "telemat/error.h"

namespace telemat {

/// The enumerators have the protocol's numbers.
enum class JobState : std::uint8_t { kQueued = 1, kRunning, kSucceeded, kFailed, kCancelled };

struct JobInfo {
  std::string id{};
  std::string tenant{};
  JobState state = JobState::kQueued;
  int priority = 0;
  std::string summary{};
  std::chrono::system_clock::time_point create_time{};
  double elapsed_seconds = 0;
  std::optional<Error> error{};  ///< Set if it failed or was cancelled.

  bool ended() const { return state > JobState::kRunning; }
};

/// Such as "running".
constexpr std::string_view name_of(JobState state) {
  switch (state) {
    case JobState::kQueued:
      return "queued";
    case JobState::kRunning:
      return "running";
    case JobState::kSucceeded:
      return "succeeded";
    case JobState::kFailed:
      return "failed";
    case JobState::kCancelled:
      return "cancelled";
  }
  return "unknown";
}

}  // namespace telemat
