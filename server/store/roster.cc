#include "server/store/roster.h"

#include <openssl/rand.h>
#include <openssl/sha.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace telemat {
namespace {

using RosterJson = nlohmann::json;

constexpr std::uint64_t kRosterVersion = 1;
constexpr std::size_t kLongestTenantName = 64;
constexpr double kLeastWeight = 0.001;
constexpr double kMostWeight = 1000;
constexpr int kDeepestRosterValue = 8;
constexpr std::string_view kLowerHexDigits = "0123456789abcdef";

template <class... Parts>
Status bad_roster(const Parts&... parts) {
  return error(reason::kBadValue, parts...);
}

std::string digest_in_hex(const TokenDigest& bytes) {
  std::string text;
  for (const unsigned char byte : bytes) absl::StrAppendFormat(&text, "%02x", byte);
  return text;
}

std::optional<TokenDigest> digest_from_hex(const std::string& text) {
  TokenDigest digest{};
  if (text.size() != 2 * digest.size()) return std::nullopt;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::size_t digit = kLowerHexDigits.find(absl::ascii_tolower(text[i]));
    if (digit == std::string_view::npos) return std::nullopt;
    digest[i / 2] = static_cast<unsigned char>(digest[i / 2] << 4 | digit);
  }
  return digest;
}

/// The library would keep the last of two equal keys, and so drop a tenant without a word.
StatusOr<RosterJson> parse_roster_json(std::string_view text) {
  using Event = RosterJson::parse_event_t;
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, Event event, const RosterJson& value) {
    if (depth > kDeepestRosterValue) throw std::invalid_argument("it is nested too deeply");
    if (event == Event::object_start) keys.emplace_back();
    if (event == Event::object_end) keys.pop_back();
    if (event == Event::key && !keys.back().insert(value.get<std::string>()).second) {
      throw std::invalid_argument("it has the key " + quote(value.get<std::string>()) + " twice");
    }
    return true;
  };
  try {
    return RosterJson::parse(text.begin(), text.end(), watch);
  } catch (const RosterJson::parse_error& failure) {
    return bad_roster("it is not valid JSON at byte ", failure.byte);
  } catch (const RosterJson::exception&) {
    return bad_roster("it has a number that is out of range");
  } catch (const std::invalid_argument& failure) {
    return bad_roster(failure.what());
  }
}

Status check_roster_keys(const RosterJson& object, const char* what,
                         std::initializer_list<std::string_view> known) {
  if (!object.is_object()) return bad_roster(what, " must be a JSON object");
  for (const auto& item : object.items()) {
    if (std::ranges::find(known, item.key()) == known.end()) {
      return bad_roster(what, " has the unknown key ", quote(item.key()));
    }
  }
  return OkStatus();
}

Status parse_quota(const RosterJson& entry, const char* key, std::optional<std::uint64_t>& quota) {
  if (!entry.contains(key)) return OkStatus();
  if (!entry[key].is_number_unsigned()) return bad_roster(key, " must be a whole number of bytes");
  quota = entry[key].get<std::uint64_t>();
  return OkStatus();
}

Status parse_token_entry(const RosterJson& entry, const Tenant& tenant, Roster& roster) {
  RETURN_IF_ERROR(check_roster_keys(entry, "a token", {"sha256", "created"}));
  const RosterJson hex = entry.value("sha256", RosterJson());
  const auto digest = hex.is_string() ? digest_from_hex(hex.get<std::string>()) : std::nullopt;
  if (!digest) return bad_roster("a token's sha256 must be 64 hexadecimal digits");
  const RosterJson created = entry.value("created", RosterJson(""));
  if (!created.is_string() ||
      !std::ranges::all_of(created.get<std::string>(), absl::ascii_isprint)) {
    return bad_roster("a token's created must be a time, as a string");
  }
  if (!roster.tokens.emplace(*digest, Roster::Token{tenant, created.get<std::string>()}).second) {
    return bad_roster("token ", token_id(*digest), " is in the file twice");
  }
  return OkStatus();
}

Status parse_tenant_entry(const RosterJson& entry, const Tenant& tenant, Roster& roster) {
  RETURN_IF_ERROR(check_roster_keys(
      entry, "its entry", {"weight", "memory_quota_bytes", "disk_quota_bytes", "admin", "tokens"}));
  Terms& terms = roster.tenants[tenant];
  const RosterJson weight = entry.value("weight", RosterJson(terms.weight));
  if (!weight.is_number()) return bad_roster("weight must be a number");
  terms.weight = weight.get<double>();
  RETURN_IF_ERROR(check_weight(terms.weight));
  RETURN_IF_ERROR(parse_quota(entry, "memory_quota_bytes", terms.memory_bytes));
  RETURN_IF_ERROR(parse_quota(entry, "disk_quota_bytes", terms.disk_bytes));
  const RosterJson admin = entry.value("admin", RosterJson(false));
  if (!admin.is_boolean()) return bad_roster("admin must be true or false");
  terms.admin = admin.get<bool>();
  const RosterJson tokens = entry.value("tokens", RosterJson::array());
  if (!tokens.is_array()) return bad_roster("tokens must be a list");
  for (const RosterJson& token : tokens) RETURN_IF_ERROR(parse_token_entry(token, tenant, roster));
  return OkStatus();
}

}  // namespace

TokenDigest digest_of_token(std::string_view token) {
  TokenDigest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

Status check_tenant_name(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-@").find(c) != std::string_view::npos;
  };
  if (!name.empty() && name.size() <= kLongestTenantName && absl::ascii_isalnum(name[0]) &&
      std::ranges::all_of(name, allowed)) {
    return OkStatus();
  }
  return error(reason::kBadName, quote(name), " is not a tenant's name: that has 1 to ",
               kLongestTenantName, " letters, digits and . _ - @, and starts with a letter or ",
               "digit");
}

Status check_weight(double weight) {
  if (weight >= kLeastWeight && weight <= kMostWeight) return OkStatus();
  return bad_roster("a weight may be from ", kLeastWeight, " to ", kMostWeight, ", not ", weight);
}

StatusOr<std::string> new_token() {
  TokenDigest bits{};
  if (RAND_bytes(bits.data(), static_cast<int>(bits.size())) != 1) {
    return error(reason::kInternalError, "the system gave no random numbers");
  }
  return "tm_" + digest_in_hex(bits);
}

std::string token_id(const TokenDigest& digest) { return digest_in_hex(digest).substr(0, 12); }

StatusOr<Roster> parse_roster(std::string_view text) {
  ASSIGN_OR_RETURN(const RosterJson json, parse_roster_json(text));
  if (!json.contains("version") || !json["version"].is_number_unsigned()) {
    return bad_roster("it has no version number, so it is not a tokens file");
  }
  if (const auto version = json["version"].get<std::uint64_t>(); version != kRosterVersion) {
    return bad_roster("it has format version ", version, ", and this release knows only version ",
                      kRosterVersion, "; use the release that wrote it");
  }
  RETURN_IF_ERROR(check_roster_keys(json, "it", {"version", "tenants"}));
  if (!json.contains("tenants") || !json["tenants"].is_object()) {
    return bad_roster("tenants must be a JSON object");
  }
  Roster roster;
  for (const auto& item : json["tenants"].items()) {
    RETURN_IF_ERROR(check_tenant_name(item.key()));
    const Status status = parse_tenant_entry(item.value(), item.key(), roster);
    if (!status.ok()) return in_context("tenant " + quote(item.key()), status);
  }
  return roster;
}

std::string roster_text(const Roster& roster) {
  using Ordered = nlohmann::ordered_json;
  Ordered tenants = Ordered::object();
  for (const auto& [name, terms] : roster.tenants) {
    Ordered& entry = tenants[name];
    entry["weight"] = terms.weight;
    if (terms.memory_bytes) entry["memory_quota_bytes"] = *terms.memory_bytes;
    if (terms.disk_bytes) entry["disk_quota_bytes"] = *terms.disk_bytes;
    entry["admin"] = terms.admin;
    entry["tokens"] = Ordered::array();
  }
  for (const auto& [digest, token] : roster.tokens) {
    tenants[token.tenant]["tokens"].push_back(
        Ordered{{"sha256", digest_in_hex(digest)}, {"created", token.created}});
  }
  return Ordered{{"version", kRosterVersion}, {"tenants", std::move(tenants)}}.dump(2) + "\n";
}

}  // namespace telemat
