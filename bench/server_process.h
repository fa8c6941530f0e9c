// What /proc says of a server on this host.
#pragma once

#include <unistd.h>

#include <fstream>
#include <future>
#include <sstream>

#include "bench/measure.h"

namespace telemat::bench {

class ServerProcess {
 public:
  explicit ServerProcess(const Settings& settings) {
    if (!settings.server_pid) throw std::runtime_error("it needs --server-pid");
    path_ = "/proc/" + std::to_string(*settings.server_pid) + "/stat";
  }

  /// User and system time of all its threads, in whole clock ticks.
  double cpu_seconds() const {
    return (field(14) + field(15)) / static_cast<double>(sysconf(_SC_CLK_TCK));
  }

  /// It includes pinned memory, and what clients share.
  double resident_bytes() const { return field(24) * static_cast<double>(sysconf(_SC_PAGESIZE)); }

 private:
  /// By its number in proc(5). The second is the program's name, in brackets.
  double field(int number) const {
    std::string line;
    std::getline(std::ifstream(path_), line);
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    std::string value;
    for (int at = 3; at <= number; ++at) fields >> value;
    if (!fields) throw std::runtime_error("cannot read " + path_);
    return std::stod(value);
  }

  std::string path_;
};

/// The most that `read` gives, when called every 10 ms while `work` runs.
template <class Read, class Work>
double peak_during(Read read, Work work) {
  std::future<void> working = std::async(std::launch::async, work);
  double peak = read();
  while (working.wait_for(std::chrono::milliseconds{10}) != std::future_status::ready) {
    peak = std::max(peak, read());
  }
  working.get();
  return std::max(peak, read());
}

}  // namespace telemat::bench
