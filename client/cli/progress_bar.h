#pragma once

#include <mutex>
#include <optional>
#include <ostream>

#include "core/clock.h"
#include "telemat/client.h"

namespace telemat::cli {

/// Shows a transfer on one line of a terminal, and clears that line when the transfer is whole or
/// this goes. Thread-safe.
class ProgressBar {
 public:
  /// A transfer that is over within `delay` is never shown.
  ProgressBar(std::ostream& out, Duration delay) : out_(out), delay_(delay) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(const Progress& progress);

 private:
  void clear();

  std::ostream& out_;
  const Duration delay_;
  std::mutex mutex_;
  std::optional<Time> start_;
  Time next_draw_;
  std::size_t width_ = 0;  ///< Of what is on the line.
};

}  // namespace telemat::cli
