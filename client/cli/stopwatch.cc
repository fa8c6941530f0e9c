#include "client/cli/stopwatch.h"

#include "absl/strings/str_format.h"

namespace telemat::cli {

void Stopwatch::add(const JobReport& job) {
  const std::scoped_lock lock(mutex_);
  jobs_.queue_seconds += job.queue_seconds;
  jobs_.transfer_seconds += job.transfer_seconds;
  jobs_.compute_seconds += job.compute_seconds;
}

std::string Stopwatch::report() {
  const std::scoped_lock lock(mutex_);
  const Duration total = Clock::now() - start_;
  std::string text;
  const auto line = [&](const char* stage, double seconds) {
    absl::StrAppendFormat(&text, "%-10s %12.3f ms\n", stage, 1000 * seconds);
  };
  line("read", to_seconds(reading_));
  line("remote", to_seconds(total - reading_ - writing_));
  line("  queue", jobs_.queue_seconds);
  line("  transfer", jobs_.transfer_seconds);
  line("  compute", jobs_.compute_seconds);
  line("write", to_seconds(writing_));
  line("total", to_seconds(total));
  return text;
}

}  // namespace telemat::cli
