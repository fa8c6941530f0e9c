// Counts what each tenant's jobs and transfers have come to since the process started.
#pragma once

#include <array>
#include <map>

#include "core/request.h"

namespace telemat {

enum class JobEnding : std::uint8_t { kSucceeded, kFailed, kCancelled, kRefused };
inline constexpr std::array kJobEndingNames{"succeeded", "failed", "cancelled", "refused"};

inline constexpr std::array kTimedStageNames{"queue", "transfer", "compute"};
using StageSeconds = std::array<double, kTimedStageNames.size()>;

struct TimeHistogram {
  static constexpr std::array kBoundsSeconds{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03,
                                             0.1,  0.3,  1.0,  3.0,  10.0, 30.0, 100.0};

  /// Each counts the times up to its bound and above the one before. The last has no bound.
  std::array<std::uint64_t, kBoundsSeconds.size() + 1> counts{};
  double sum_seconds = 0;

  void add(double seconds) {
    std::size_t bucket = 0;
    while (bucket < kBoundsSeconds.size() && seconds > kBoundsSeconds[bucket]) ++bucket;
    ++counts[bucket];
    sum_seconds += seconds;
  }
};

struct Tally {
  std::map<std::string, std::array<std::uint64_t, kJobEndingNames.size()>> jobs;  ///< By operation.
  std::map<std::string, std::uint64_t> errors;                                    ///< By reason.
  std::array<TimeHistogram, kTimedStageNames.size()> stages;
  TimeHistogram whole;
  std::uint64_t uploaded_bytes = 0;
  std::uint64_t downloaded_bytes = 0;
};

using Tallies = std::map<Tenant, Tally>;

}  // namespace telemat
