#include "server/setup/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "telemat/status.h"

namespace telemat {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kMostDevices = 64;

/// CLI11 would ignore a variable that fails a validator, so values are checked as they are read.
[[noreturn]] void refuse(const std::string& text, const std::string& wanted) {
  throw std::invalid_argument(absl::StrCat(quote(text), " is not ", wanted));
}

std::size_t parse_count(const std::string& text, std::size_t most = std::size_t{1} << 30) {
  std::size_t count = 0;
  if (!absl::SimpleAtoi(text, &count) || count < 1 || count > most) {
    refuse(text, absl::StrCat("a number from 1 to ", most));
  }
  return count;
}

std::size_t parse_size(const std::string& text, std::size_t least, std::size_t most) {
  static const std::map<std::string, double> units{
      {"", 1},         {"b", 1},    {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30},
      {"tib", 0x1p40}, {"kb", 1e3}, {"mb", 1e6},     {"gb", 1e9},     {"tb", 1e12}};
  const std::size_t split = std::min(text.find_first_not_of("0123456789. "), text.size());
  const auto unit = units.find(absl::AsciiStrToLower(text.substr(split)));
  double number = 0;
  if (unit == units.end() || !absl::SimpleAtod(text.substr(0, split), &number)) {
    refuse(text, "a size, such as 64MiB");
  }
  const double bytes = std::round(number * unit->second);
  if (bytes < static_cast<double>(least) || bytes > static_cast<double>(most)) {
    refuse(text, absl::StrCat("between ", format_bytes(least), " and ", format_bytes(most)));
  }
  return static_cast<std::size_t>(bytes);
}

Duration parse_time(const std::string& text) {
  absl::Duration time;
  if (!absl::ParseDuration(text, &time) || time < absl::ZeroDuration() ||
      time > absl::Hours(24 * 365)) {
    refuse(text, "a time, such as 500ms or 30s");
  }
  return absl::ToChronoNanoseconds(time);
}

Address parse_address(const std::string& text) {
  StatusOr<Address> address = Address::parse(text);
  if (!address.ok()) throw std::invalid_argument(std::string(address.status().message()));
  return *std::move(address);
}

DeviceChoice parse_devices(const std::string& text) {
  using Backend = DeviceChoice::Backend;
  if (text == "auto") return {Backend::kAuto};
  if (text == "cuda") return {Backend::kCuda};
  if (text == "cpu") return {Backend::kCpu};
  if (text.starts_with("cpu:"))
    return {Backend::kCpu, {}, parse_count(text.substr(4), kMostDevices)};
  const char* wanted = "auto, cuda, cuda:N,N,..., cpu or cpu:COUNT";
  if (!text.starts_with("cuda:")) refuse(text, wanted);
  DeviceChoice choice{Backend::kCuda};
  for (const auto part : absl::StrSplit(text.c_str() + 5, ',')) {
    int& ordinal = choice.ordinals.emplace_back();
    if (!absl::SimpleAtoi(part, &ordinal) || ordinal < 0) refuse(text, wanted);
  }
  if (choice.ordinals.size() > kMostDevices) {
    refuse(text, absl::StrCat("a list of at most ", kMostDevices, " devices"));
  }
  return choice;
}

/// Clients are told the folder, so it must not depend on where the server was started.
std::optional<std::string> parse_local_directory(const std::string& text) {
  if (text == "off") return std::nullopt;
  if (text == "auto") return "";
  if (text.empty()) refuse(text, "auto, off or a folder");
  return std::filesystem::absolute(text).string();
}

std::optional<std::filesystem::path> default_kernel_cache() {
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "telemat/kernels"}, {"HOME", ".cache/telemat/kernels"}}) {
    const char* folder = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    if (folder != nullptr && *folder != '\0') return std::filesystem::path(folder) / below;
  }
  return std::nullopt;
}

class Parser {
 public:
  explicit Parser(CLI::App& app) : app_(app) {}

  /// `read` is given each value. `fallback` is only shown in the help.
  CLI::Option* add(const std::string& name, const std::string& kind, const std::string& help,
                   const std::string& fallback,
                   const std::function<void(const std::string&)>& read) {
    const auto checked = [name, read](const CLI::results_t& values) {
      try {
        std::ranges::for_each(values, read);
      } catch (const std::invalid_argument& wrong) {
        throw CLI::ValidationError("--" + name, wrong.what());
      }
      return true;
    };
    return app_.add_option("--" + name, checked, help)
        ->type_name(kind)
        ->default_str(fallback)
        ->envname(variable(name))
        ->group(group_);
  }

  void count(const std::string& name, std::size_t& to, const std::string& help) {
    add(name, "N", help, std::to_string(to), [&to](const auto& text) { to = parse_count(text); });
  }

  void size(const std::string& name, std::size_t& to, std::size_t least, std::size_t most,
            const std::string& help) {
    add(name, "SIZE", help, absl::StrReplaceAll(format_bytes(to), {{" ", ""}}),
        [&to, least, most](const auto& text) { to = parse_size(text, least, most); });
  }

  void time(const std::string& name, Duration& to, const std::string& help) {
    add(name, "TIME", help, absl::FormatDuration(absl::FromChrono(to)),
        [&to](const auto& text) { to = parse_time(text); });
  }

  void begin_group(std::string group) { group_ = std::move(group); }

  static std::string variable(const std::string& name) {
    return "TELEMAT_" + absl::StrReplaceAll(absl::AsciiStrToUpper(name), {{"-", "_"}});
  }

 private:
  CLI::App& app_;
  std::string group_ = "Options";
};

void add_limits(Parser& parser, Limits& limits) {
  constexpr std::size_t kGiB = kMiB << 10;
  parser.begin_group("Limits");
  parser.size("max-message", limits.max_message, 4 * kMiB, kGiB, "The largest request");
  parser.count("max-nodes", limits.max_nodes, "Nodes in one program");
  parser.count("max-queued-jobs", limits.max_queued_jobs, "Jobs accepted and not yet answered");
  parser.size("max-queued-bytes", limits.max_queued_bytes, 1, kGiB << 10, "Their size together");
  parser.time("max-job-time", limits.max_job_time, "The estimated time of one job");
  parser.count("max-leases", limits.max_leases, "Open leases");
  parser.count("max-tensors", limits.max_tensors, "Leased tensors, and apart from them named ones");
  parser.count("max-streams", limits.max_streams, "Upload and Download calls at once");
  parser.count("max-pipelines", limits.max_pipelines, "Pipeline calls at once");
  parser.count("max-local-clients", limits.max_local_clients, "Connections to the local socket");
  parser.size("max-shared-memory", limits.max_shared_memory, kMiB, kGiB << 20,
              "Memory that clients on this host share with the server");
  parser.count("max-uploads", limits.max_uploads, "Uploads that are not yet whole");
  parser.count("max-kernels", limits.max_kernels, "Entries in each cache of kernels");
  parser.size("pinned-memory", limits.pinned_memory, 8 * kMiB, 64 * kGiB,
              "Staging for transfers, for each device and direction");
  parser.time("transfer-timeout", limits.transfer_timeout, "How long a transfer may stall");
  parser.time("pending-timeout", limits.pending_timeout, "How long an unseen id is waited for");
}

}  // namespace

std::variant<Flags, int> parse_flags(int argc, const char* const* argv) {
  Flags flags;
  flags.http = Address{"127.0.0.1", 8080};
  flags.kernel_cache = default_kernel_cache();
  flags.rpc_threads = std::clamp(std::thread::hardware_concurrency(), 2U, 16U);

  CLI::App app("Serves this node's GPUs for matrix work.", "telemat-server");
  app.set_version_flag("--version", version());
  Parser parser(app);
  parser
      .add("listen", "ADDR", "Serve gRPC here; repeat it, or separate with commas",
           "127.0.0.1:50051",
           [&](const auto& text) { flags.listen.push_back(parse_address(text)); })
      ->delimiter(',')
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  parser.add("http", "ADDR|off", "Serve health and status here", flags.http->to_string(),
             [&](const auto& text) {
               flags.http = text == "off" ? std::nullopt : std::optional(parse_address(text));
             });
  parser.add("local-socket", "auto|off|DIR", "Where clients on this host find shared memory",
             "auto",
             [&](const auto& text) { flags.local_directory = parse_local_directory(text); });
  parser.add("devices", "SPEC", "auto, cuda, cuda:0,2, cpu or cpu:4", "auto",
             [&](const auto& text) { flags.devices = parse_devices(text); });
  parser.add("device-memory", "SIZE", "The memory to use on each device", "",
             [&](const auto& text) { flags.device_memory = parse_size(text, 1, kMiB << 30); });
  parser.add("peer-access", "auto|off", "Copy directly between devices where that works", "auto",
             [&](const auto& text) {
               if (text != "auto" && text != "off") refuse(text, "auto or off");
               flags.peer_access = text == "auto";
             });
  app.add_flag("--allow-anonymous", flags.allow_anonymous, "Allow addresses beyond loopback")
      ->envname(Parser::variable("allow-anonymous"))
      ->group("Options");
  parser.time("drain-timeout", flags.drain_timeout, "How long open calls may take after SIGTERM");
  parser.add("log-format", "text|json", "The form of the log", "text", [&](const auto& text) {
    if (text != "text" && text != "json") refuse(text, "text or json");
    flags.json_logs = text == "json";
  });
  parser.add("log-level", "LEVEL", "debug, info, warning or error", "info", [&](const auto& text) {
    if (text != "debug" && text != "info" && text != "warning" && text != "error") {
      refuse(text, "debug, info, warning or error");
    }
    flags.log_level = text;
  });
  parser.add("kernel-cache", "DIR|off", "Keep compiled kernels here",
             flags.kernel_cache.value_or("off").string(), [&](const auto& text) {
               flags.kernel_cache = text;
               if (text == "off") flags.kernel_cache.reset();
             });
  parser.add("rpc-threads", "N", "Threads that serve gRPC", std::to_string(flags.rpc_threads),
             [&](const auto& text) { flags.rpc_threads = parse_count(text, 256); });
  add_limits(parser, flags.limits);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& stop) {
    return app.exit(stop) == 0 ? 0 : 2;
  }
  if (flags.listen.empty()) flags.listen.push_back({"127.0.0.1", 50051});
  return flags;
}

}  // namespace telemat
