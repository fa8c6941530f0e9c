#include "client/src/connection.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <thread>

#include "client/src/credentials.h"
#include "client/src/raise.h"
#include "client/src/stream.h"
#include "wire/frames.h"
#include "wire/tuning.h"

namespace telemat::detail {
namespace {

constexpr std::size_t kLargestChunkBytes = std::size_t{2} << 20;
constexpr int kMostConnections = 64;
/// After this long unused, a link may be another, slower one.
constexpr std::chrono::seconds kPaceLifetime{30};
/// How often to connect while a caller waits for the server. An idle client backs off to a second.
constexpr std::chrono::milliseconds kReconnectInterval{40};
/// The health watch takes a server out of the round as soon as it begins to drain.
constexpr const char* kSpreadingConfig =
    R"({"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}})";

/// Returns when the state is no longer `state`, at `until`, or when it is time to look again.
void await_change(grpc::Channel& channel, grpc_connectivity_state state, Time until) {
  const Duration wait = std::min<Duration>(until - Clock::now(), kReconnectInterval / 2);
  channel.WaitForStateChange(state, std::chrono::system_clock::now() + wait);
}

std::shared_ptr<grpc::Channel> make_channel(
    const std::string& address, const std::shared_ptr<grpc::ChannelCredentials>& credentials,
    const ClientOptions& options, Connection::Use use) {
  grpc::ChannelArguments arguments;
  if (use == Connection::Use::kSpreadJobs) arguments.SetServiceConfigJSON(kSpreadingConfig);
  if (options.tls && !options.tls->server_name.empty()) {
    arguments.SetSslTargetNameOverride(options.tls->server_name);
  }
  for (const auto& [name, value] : wire::channel_settings()) arguments.SetInt(name, value);
  // Otherwise channels with equal arguments share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, options.use_proxy ? 1 : 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

}  // namespace

Time later_by(Time start, std::chrono::milliseconds wait) {
  return start + std::clamp<std::chrono::milliseconds>(wait, {}, std::chrono::years{10});
}

std::size_t LinkPace::size() {
  const std::scoped_lock lock(mutex_);
  if (Clock::now() - last_use_ > kPaceLifetime) pace_ = wire::ChunkPace(largest_);
  return pace_.size();
}

void LinkPace::carried(std::size_t size_bytes, Duration took) {
  const std::scoped_lock lock(mutex_);
  last_use_ = Clock::now();
  // That a short chunk went quickly says nothing about a longer one.
  if (size_bytes >= pace_.size() || took > wire::ChunkPace::kSlow) pace_.wrote(took);
}

Connection::Connection(std::string address, const ClientOptions& options, Use use)
    : address_(std::move(address)),
      authorization_(value_or_raise(authorization_for(options.token))),
      uses_tls_(options.tls.has_value()),
      credentials_(value_or_raise(load_credentials(options.tls))),
      deadline_(options.deadline),
      resume_timeout_(options.resume_timeout),
      chunk_bytes_(
          options.chunk_bytes == 0
              ? wire::kDefaultChunkBytes
              : std::clamp(options.chunk_bytes, wire::kSmallestChunkBytes, kLargestChunkBytes)),
      control_(make_channel(address_, credentials_, options, use)),
      control_link_(control_, chunk_bytes_) {
  if (use == Use::kSpreadJobs) return;
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const int count = options.connections > 0 ? std::min(options.connections, kMostConnections)
                                            : std::clamp(cores / 2, 4, 8);
  for (int i = 0; i < count; ++i) {
    bulk_.emplace_back(make_channel(address_, credentials_, options, use), chunk_bytes_);
  }
}

void Connection::authorize(grpc::ClientContext& context) const {
  if (has_token()) context.AddMetadata("authorization", authorization_);
}

void Connection::reconnect_soon() const {
  const Time now = Clock::now();
  Time last = last_reconnect_;
  if (now - last < kReconnectInterval || !last_reconnect_.compare_exchange_strong(last, now))
    return;
  grpc::experimental::ChannelResetConnectionBackoff(control_.get());
}

bool Connection::await_connection(Time until, const std::stop_token& stop) const {
  while (!stop.stop_requested() && Clock::now() < until) {
    const grpc_connectivity_state state = control_->GetState(true);
    if (state == GRPC_CHANNEL_READY) return true;
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE) reconnect_soon();
    await_change(*control_, state, until);
  }
  return false;
}

void Connection::await_disconnection(Time until, const std::stop_token& stop) const {
  while (!stop.stop_requested() && Clock::now() < until &&
         control_->GetState(false) == GRPC_CHANNEL_READY) {
    await_change(*control_, GRPC_CHANNEL_READY, until);
  }
}

void Connection::connect_first(Time until, const std::stop_token& stop) const {
  while (!stop.stop_requested() && Clock::now() < until) {
    const grpc_connectivity_state state = control_->GetState(true);
    if (state == GRPC_CHANNEL_READY) note_reached();
    if (state != GRPC_CHANNEL_IDLE && state != GRPC_CHANNEL_CONNECTING) return;
    await_change(*control_, state, until);
  }
}

Status Connection::call(const char* method, const Message& request, Message& response,
                        const CallOptions& options) const {
  CallOptions limited = options;
  limited.until =
      std::min(options.until,
               options.deadline ? later_by(Clock::now(), *options.deadline) : deadline_from_now());
  if (!reached_) connect_first(limited.until, options.stop);
  grpc::ByteBuffer frame;
  RETURN_IF_ERROR(call_once(*this, method, wire::serialize(request), frame, limited));
  note_reached();
  return wire::parse(frame, response);
}

std::vector<Link*> Connection::links() const {
  std::vector<Link*> usable;
  for (Link& link : bulk_) {
    if (bulk_abandoned_) break;
    if (link.channel->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) usable.push_back(&link);
  }
  if (usable.empty()) usable.push_back(&control_link_);
  return usable;
}

}  // namespace telemat::detail
