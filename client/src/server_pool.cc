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

constexpr std::chrono::milliseconds kLongestFirstWait{500};

/// gRPC 1.51 gets on with connecting only while somebody waits on the channel.
grpc_connectivity_state state_of(const Connection& member) {
  grpc::Channel& channel = *member.control();
  const grpc_connectivity_state state = channel.GetState(true);
  if (state != GRPC_CHANNEL_IDLE && state != GRPC_CHANNEL_CONNECTING) return state;
  channel.WaitForStateChange(state,
                             std::chrono::system_clock::now() + std::chrono::milliseconds{1});
  return channel.GetState(false);
}

}  // namespace

std::string first_address(const std::string& addresses) {
  const std::string first = split_addresses(addresses)[0];
  return first.substr(0, first.find(','));
}

ServerPool::ServerPool(const std::string& addresses, const ClientOptions& options) : turn_(0) {
  if (addresses.find(',') == std::string::npos && !addresses.starts_with("dns:///")) return;
  std::vector<std::string> parts = split_addresses(addresses);
  // The name stands for the first server too, which would get more than its share.
  if (parts.size() == 2 && parts[1].starts_with("dns:///") && !parts[0].starts_with("dns:///")) {
    parts.erase(parts.begin());
  }
  for (std::string& address : parts) {
    members_.emplace_back(std::move(address), options, Connection::Use::kSpreadJobs);
  }
  // Programs that send one job each would otherwise all pick the first.
  turn_ = std::random_device()();
}

void ServerPool::await_any(Time until, const std::stop_token& stop) const {
  const auto is_ready = [](const Connection& member) {
    return member.control()->GetState(true) == GRPC_CHANNEL_READY;
  };
  until = std::min(until, Clock::now() + kLongestFirstWait);
  while (size() > 1 && std::ranges::none_of(members_, is_ready) && Clock::now() < until &&
         !stop.stop_requested()) {
    std::size_t down = 0;
    for (const Connection& member : members_) {
      if (state_of(member) == GRPC_CHANNEL_TRANSIENT_FAILURE) ++down;
    }
    if (down == size()) return;
  }
}

const Connection& ServerPool::next() const {
  if (size() == 1) return members_[0];
  const Connection* connecting = nullptr;
  for (std::size_t tries = 0; tries < size(); ++tries) {
    const Connection& member = members_[turn_++ % size()];
    const grpc_connectivity_state state = state_of(member);
    if (state == GRPC_CHANNEL_READY) return member;
    if (state != GRPC_CHANNEL_TRANSIENT_FAILURE && connecting == nullptr) connecting = &member;
  }
  if (connecting != nullptr) return *connecting;
  for (const Connection& member : members_) member.reconnect_soon();
  return members_[turn_++ % size()];
}

bool ServerPool::reached() const { return std::ranges::any_of(members_, &Connection::reached); }

}  // namespace telemat::detail
