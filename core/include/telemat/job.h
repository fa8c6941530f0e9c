// A job on a server. job_service.proto describes each field.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace telemat {

/// The enumerators have the protocol's numbers.
enum class JobState : std::uint8_t { kQueued = 1, kRunning, kSucceeded, kFailed, kCancelled };

struct JobInfo {
  std::string id{};
  std::string tenant{};
  JobState state = JobState::kQueued;
  int priority = 0;
  std::string summary{};
  std::chrono::system_clock::time_point created{};
  double elapsed_seconds = 0;
  // Set if it failed or was cancelled.
  int error_code = 0;  ///< The number of an ErrorCode.
  std::string error_reason{};
  std::string error_message{};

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
