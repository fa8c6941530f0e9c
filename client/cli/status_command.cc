#include "client/cli/status_command.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "absl/strings/str_format.h"

namespace telemat::cli {
namespace {

/// What only two readings can tell.
std::string rates_between(const ServerStatus& before, const ServerStatus& now) {
  const double seconds = now.uptime_seconds - before.uptime_seconds;
  if (before.instance != now.instance || seconds <= 0) return "";
  std::string text;
  for (std::size_t i = 0; i < std::min(now.devices.size(), before.devices.size()); ++i) {
    const DeviceStatus& then = before.devices[i];
    const DeviceStatus& device = now.devices[i];
    absl::StrAppendFormat(
        &text, "load of device %d: %3.0f%%, %.0f jobs a second\n", i,
        std::min(100.0, 100 * (device.busy_seconds - then.busy_seconds) / seconds),
        static_cast<double>(device.finished_jobs - then.finished_jobs) / seconds);
  }
  return text;
}

std::string recent_jobs_of(const ServerStatus& status) {
  std::string text = status.recent_jobs.empty() ? "" : "recent jobs\n";
  for (const RecentJob& job : status.recent_jobs) {
    absl::StrAppendFormat(&text, "  %5.0f s ago  %-9s %10.3f ms  %s %s\n", job.age_seconds,
                          std::string(name_of(job.state)), 1000 * job.total_seconds, job.summary,
                          job.error_reason);
  }
  return text;
}

/// Draws over the last frame, without a flicker, and leaves out what the window cannot hold.
std::string frame_for_terminal(const std::string& text) {
  winsize window{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  std::string frame = "\x1b[H\x1b[?7l";
  std::istringstream lines(text);
  int row = 0;
  for (std::string line; std::getline(lines, line) && ++row != window.ws_row;) {
    frame += line + "\x1b[K\n";
  }
  return frame + "\x1b[?7h\x1b[J";
}

}  // namespace

void show_status(const Client& client, const StatusOptions& options, bool as_json) {
  if (!options.watch) {
    const ServerStatus status = client.status();
    std::cout << (as_json ? to_json(status) + "\n" : to_string(status));
    return;
  }
  ServerStatus before;
  const auto show = [&](const ServerStatus& status) {
    if (as_json) {
      std::cout << nlohmann::ordered_json::parse(to_json(status)).dump() << '\n';
    } else {
      std::string text = to_string(status);
      text.insert(text.find('\n') + 1, rates_between(before, status));
      text += recent_jobs_of(status);
      std::cout << (isatty(STDOUT_FILENO) == 1 ? frame_for_terminal(text) : text + "\n");
    }
    before = status;
    return static_cast<bool>(std::cout.flush());
  };
  client.watch_status(show, options.interval);
}

}  // namespace telemat::cli
