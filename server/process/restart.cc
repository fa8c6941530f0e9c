#include "server/process/restart.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace telemat {
namespace {

constexpr const char* kHandoverVariable = "TELEMAT_HANDOVER";

std::vector<int> open_descriptors() {
  std::vector<int> descriptors;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", failure), end;
       !failure && entry != end; entry.increment(failure)) {
    if (int number = 0; absl::SimpleAtoi(entry->path().filename().string(), &number)) {
      descriptors.push_back(number);
    }
  }
  // Listing them takes a descriptor, and there may be none to spare.
  const long most = failure ? std::min(sysconf(_SC_OPEN_MAX), 1L << 20) : 0;
  for (int number = 0; number < most; ++number) descriptors.push_back(number);
  return descriptors;
}

bool is_local_connection(int descriptor, const std::string& instance) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) != 0 ||
      address.sun_family != AF_UNIX) {
    return false;
  }
  const std::string_view name(std::data(address.sun_path), sizeof address.sun_path);
  if (name.find("telemat-" + instance) == std::string_view::npos) return false;
  size = sizeof address;
  return getpeername(descriptor, reinterpret_cast<sockaddr*>(&address), &size) == 0;
}

/// Has the exec close every descriptor but the standard ones and those returned. Those are copies,
/// since other threads may close the originals and reuse their numbers.
std::vector<int> keep_only_local_connections(const std::string& instance) {
  std::vector<int> connections;
  for (const int descriptor : open_descriptors()) {
    if (descriptor <= STDERR_FILENO) continue;
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    if (is_local_connection(descriptor, instance)) connections.push_back(descriptor);
  }
  std::vector<int> kept;
  for (const int connection : connections) {
    if (const int copy = fcntl(connection, F_DUPFD, STDERR_FILENO + 1); copy >= 0) {
      kept.push_back(copy);
    } else if (fcntl(connection, F_SETFD, 0) == 0) {
      kept.push_back(connection);
    }
  }
  return kept;
}

std::string handover_text(const Handover& handover, const std::vector<int>& connections) {
  const nlohmann::json record{{"pid", getpid()},
                              {"restarts", handover.restarts},
                              {"next_delay", handover.back_off.next.count()},
                              {"not_before", handover.not_before.time_since_epoch().count()},
                              {"stop", handover.stop},
                              {"backend", handover.backend},
                              {"note", handover.note},
                              {"ports", handover.ports},
                              {"http_port", handover.http_port},
                              {"connections", connections}};
  return record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Handover take_over() {
  const char* text = std::getenv(kHandoverVariable);  // NOLINT(concurrency-mt-unsafe)
  const auto record = nlohmann::json::parse(text == nullptr ? "" : text, nullptr, false);
  // Another process may have inherited the variable.
  if (!record.is_object() || record.value("pid", 0) != getpid()) return {};
  for (const int connection : record.value("connections", std::vector<int>{})) close(connection);
  return {.restarts = record.value("restarts", 0U),
          .back_off = {Duration{record.value("next_delay", Duration::rep{})}},
          .not_before = Time{Duration{record.value("not_before", Duration::rep{})}},
          .stop = record.value("stop", false),
          .backend = record.value("backend", ""),
          .note = record.value("note", ""),
          .ports = record.value("ports", std::vector<int>{}),
          .http_port = record.value("http_port", 0)};
}

void execute_again(char** argv, const Handover& handover) {
  const std::string prefix = absl::StrCat(kHandoverVariable, "=");
  std::string variable =
      prefix + handover_text(handover, keep_only_local_connections(handover.instance));
  std::vector<char*> environment{variable.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with(prefix)) environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  // Its path keeps the process's name, and the link works even if the file has been replaced.
  std::error_code ignored;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", ignored);
  execve(self.c_str(), argv, environment.data());
  execve("/proc/self/exe", argv, environment.data());
  spdlog::error("cannot restart: {}", std::generic_category().message(errno));
  std::_Exit(1);
}

}  // namespace telemat
