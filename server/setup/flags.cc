#include "server/setup/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "server/setup/sizes.h"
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

template <class T>
T value_or_refusal(StatusOr<T> parsed) {
  if (!parsed.ok()) throw std::invalid_argument(std::string(parsed.status().message()));
  return *std::move(parsed);
}

Duration parse_time(const std::string& text, Duration least) {
  absl::Duration time;
  if (!absl::ParseDuration(text, &time) || time < absl::ZeroDuration() ||
      time > absl::Hours(24 * 365)) {
    refuse(text, "a time, such as 500ms or 30s");
  }
  if (time < absl::FromChrono(least)) {
    refuse(text, "at least " + absl::FormatDuration(absl::FromChrono(least)));
  }
  return absl::ToChronoNanoseconds(time);
}

Address parse_address(const std::string& text) { return value_or_refusal(Address::parse(text)); }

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
        [&to, least, most](const auto& text) {
          to = value_or_refusal(parse_size(text, least, most));
        });
  }

  void time(const std::string& name, Duration& to, const std::string& help, Duration least = {}) {
    add(name, "TIME", help, absl::FormatDuration(absl::FromChrono(to)),
        [&to, least](const auto& text) { to = parse_time(text, least); });
  }

  void path(const std::string& name, const std::string& kind,
            std::optional<std::filesystem::path>& to, const std::string& help) {
    add(name, kind, help, "", [&to](const std::string& text) {
      if (text.empty()) refuse(text, "a path");
      to = text;
    });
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
  parser.count("max-job-records", limits.max_job_records, "Submitted jobs that are remembered");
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
  parser.time("hang-timeout", limits.hang_timeout,
              "How long a device may make no progress before the server restarts",
              std::chrono::milliseconds{100});
}

void add_security(CLI::App& app, Parser& parser, SecurityFlags& security) {
  parser.begin_group("Security");
  parser.path("tokens", "FILE", security.tokens, "The tenants, their terms and their tokens");
  parser.path("tls-cert", "FILE", security.tls_cert, "Serve TLS with this certificate chain");
  parser.path("tls-key", "FILE", security.tls_key, "Its private key");
  parser.path("tls-client-ca", "FILE", security.tls_client_ca,
              "Accept client certificates from this authority");
  app.add_flag("--allow-anonymous", security.allow_anonymous,
               "Serve callers who show no token or certificate, even beyond loopback")
      ->envname(Parser::variable("allow-anonymous"))
      ->group("Security");
}

}  // namespace

std::variant<Flags, int> parse_flags(int argc, const char* const* argv) {
  Flags flags;
  flags.http = Address{"127.0.0.1", 8080};
  flags.kernel_cache = default_kernel_cache();
  flags.rpc_threads = std::clamp(std::thread::hardware_concurrency(), 2U, 16U);

  CLI::App app("Serves this node's GPUs for matrix work.", "telemat-server");
  app.set_version_flag("--version", version());
  app.footer(
      "Each flag can also be set as TELEMAT_<FLAG>. SIGHUP reloads the tokens and certificates.\n"
      "See also: telemat-server token --help, and telemat-server health --help");
  Parser parser(app);
  parser
      .add("listen", "ADDR", "Serve gRPC here; repeat it, or separate with commas",
           "127.0.0.1:50051",
           [&](const auto& text) { flags.listen.push_back(parse_address(text)); })
      ->delimiter(',')
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  parser.add("http", "ADDR|off", "Serve health, status and metrics here", flags.http->to_string(),
             [&](const auto& text) {
               flags.http = text == "off" ? std::nullopt : std::optional(parse_address(text));
             });
  parser.add("local-socket", "auto|off|DIR", "Where clients on this host find shared memory",
             "auto",
             [&](const auto& text) { flags.local_directory = parse_local_directory(text); });
  parser.add("devices", "SPEC", "auto, cuda, cuda:0,2, cpu or cpu:4", "auto",
             [&](const auto& text) { flags.devices = parse_devices(text); });
  parser.add("device-memory", "SIZE", "The memory to use on each device", "",
             [&](const auto& text) {
               flags.device_memory = value_or_refusal(parse_size(text, 1, kMiB << 30));
             });
  parser.add("spill-memory", "SIZE",
             "Host memory for idle tensors, or 0; by default that of the devices, up to a quarter "
             "of the host's",
             "", [&](const auto& text) {
               flags.spill_memory = value_or_refusal(parse_size(text, 0, kMiB << 30));
             });
  parser.path("data-dir", "DIR", flags.data_dir, "Keep durable tensors here");
  parser.add("peer-access", "auto|off", "Copy directly between devices where that works", "auto",
             [&](const auto& text) {
               if (text != "auto" && text != "off") refuse(text, "auto or off");
               flags.peer_access = text == "auto";
             });
  parser.time("drain-timeout", flags.drain_timeout,
              "How long accepted work may take after SIGTERM");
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
  add_security(app, parser, flags.security);
  add_limits(parser, flags.limits);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& stop) {
    return app.exit(stop) == 0 ? 0 : 2;
  }
  if (flags.listen.empty()) flags.listen.push_back({"127.0.0.1", 50051});
  flags.limits.several_tenants = flags.security.tells_callers_apart();
  return flags;
}

}  // namespace telemat
