#include "core/error.h"

#include <array>

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace telemat {
namespace {

constexpr const char* kReasonKey = "telemat/reason";
constexpr const char* kRetryKey = "telemat/retry_ms";

}  // namespace

Status make_error(const Reason& reason, const std::string& message) {
  Status status(reason.code, message);
  status.SetPayload(kReasonKey, absl::Cord(reason.name));
  if (reason.retry_ms > 0) status.SetPayload(kRetryKey, absl::Cord(absl::StrCat(reason.retry_ms)));
  return status;
}

Status in_context(const std::string& context, const Status& status) {
  Status longer(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload([&](auto key, const absl::Cord& value) { longer.SetPayload(key, value); });
  return longer;
}

std::string reason_of(const Status& status) {
  const auto name = status.GetPayload(kReasonKey);
  return name ? std::string(*name) : absl::StatusCodeToString(status.code());
}

bool has_reason(const Status& status, const Reason& reason) {
  return status.code() == reason.code && reason_of(status) == reason.name;
}

std::optional<std::chrono::milliseconds> retry_delay_of(const Status& status) {
  const auto text = status.GetPayload(kRetryKey);
  int milliseconds = 0;
  if (!text || !absl::SimpleAtoi(std::string(*text), &milliseconds)) return std::nullopt;
  return std::chrono::milliseconds{milliseconds};
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  std::size_t size = std::min(text.size(), kLongest);
  // Never cut inside a character: the message must stay valid UTF-8.
  while (size > 0 && size < text.size() && (static_cast<unsigned char>(text[size]) >> 6) == 2) {
    --size;
  }
  return absl::StrCat("\"", absl::Utf8SafeCEscape(std::string(text.substr(0, size))),
                      size < text.size() ? "...\"" : "\"");
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return absl::StrFormat("%.4g %s", value, kUnits.at(unit));
}

}  // namespace telemat
