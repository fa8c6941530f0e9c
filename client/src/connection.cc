#include "client/src/connection.h"

#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <thread>

#include "client/src/stream.h"
#include "wire/frames.h"
#include "wire/tuning.h"

namespace telemat::detail {
namespace {

constexpr std::size_t kLargestChunkBytes = std::size_t{2} << 20;
constexpr int kMostConnections = 64;
/// After this long unused, a link may be another, slower one.
constexpr std::chrono::seconds kPaceLifetime{30};

std::shared_ptr<grpc::Channel> make_channel(const std::string& address, bool use_proxy) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : wire::channel_settings()) arguments.SetInt(name, value);
  // Otherwise channels with equal arguments share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, use_proxy ? 1 : 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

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

Connection::Connection(std::string address, const ClientOptions& options)
    : address_(std::move(address)),
      deadline_(options.deadline),
      chunk_bytes_(
          options.chunk_bytes == 0
              ? wire::kDefaultChunkBytes
              : std::clamp(options.chunk_bytes, wire::kSmallestChunkBytes, kLargestChunkBytes)),
      control_(make_channel(address_, options.use_proxy)),
      control_link_(control_, chunk_bytes_) {
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const int count = options.connections > 0 ? std::min(options.connections, kMostConnections)
                                            : std::clamp(cores / 2, 4, 8);
  for (int i = 0; i < count; ++i) {
    bulk_.emplace_back(make_channel(address_, options.use_proxy), chunk_bytes_);
  }
}

Status Connection::call(const char* method, const Message& request, Message& response,
                        const CallOptions& options) const {
  grpc::ByteBuffer frame;
  RETURN_IF_ERROR(call_once(*this, method, wire::serialize(request), frame, options));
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
