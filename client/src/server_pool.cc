#include "client/src/server_pool.h"

#include <grpcpp/channel.h>

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/src/raise.h"

namespace telemat::detail {
namespace {

/// gRPC's own lists of numeric addresses, which have commas of their own.
bool is_numeric_list(const std::string& address) {
  return address.starts_with("ipv4:") || address.starts_with("ipv6:");
}

}  // namespace

std::vector<std::string> split_addresses(const std::string& addresses) {
  if (is_numeric_list(addresses) || addresses.find(',') == std::string::npos) return {addresses};
  std::vector<std::string> parts = absl::StrSplit(addresses, ',');
  for (std::string& part : parts) {
    absl::StripAsciiWhitespace(&part);
    if (!part.empty()) continue;
    raise_if_error(
        error(reason::kBadValue, "one of the addresses ", quote(addresses), " is empty"));
  }
  return parts;
}

ServerPool::ServerPool(const std::string& addresses, const ClientOptions& options) : turn_(0) {
  if (addresses.find(',') == std::string::npos && !addresses.starts_with("dns:///")) return;
  for (std::string& address : split_addresses(addresses)) {
    members_.emplace_back(std::move(address), options, Connection::Use::kSpreadJobs);
  }
  // Programs that send one job each would otherwise all pick the first.
  turn_ = std::random_device()();
}

const Connection& ServerPool::next() const {
  for (std::size_t tries = 0; tries < size(); ++tries) {
    const Connection& member = members_[turn_++ % size()];
    if (member.control()->GetState(true) != GRPC_CHANNEL_TRANSIENT_FAILURE) return member;
  }
  for (const Connection& member : members_) member.reconnect_soon();
  return members_[turn_++ % size()];
}

bool ServerPool::reached() const { return std::ranges::any_of(members_, &Connection::reached); }

}  // namespace telemat::detail
