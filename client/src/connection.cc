#include "client/src/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "client/src/stream.h"
#include "client/src/together.h"
#include "core/shape.h"
#include "telemat/v1/tensor_service.pb.h"
#include "wire/chunk_pace.h"
#include "wire/frames.h"
#include "wire/tensors.h"
#include "wire/tuning.h"

namespace telemat::detail {
namespace {

constexpr std::size_t kLargestChunkBytes = std::size_t{2} << 20;
constexpr std::size_t kShortestStripeBytes = std::size_t{2} << 20;
constexpr int kMostConnections = 64;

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

/// Counts the pieces of a caller's memory that gRPC holds, and outlasts them.
class Loans {
 public:
  Loans() = default;
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  ~Loans() {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [&] { return count_ == 0; });
  }

  grpc::ByteBuffer lend(const wire::Message& head, std::span<const std::byte> bytes) {
    {
      const std::scoped_lock lock(mutex_);
      ++count_;
    }
    return wire::serialize_chunk(head, bytes, &Loans::take_back, this);
  }

 private:
  static void take_back(void* self) {
    auto& loans = *static_cast<Loans*>(self);
    const std::scoped_lock lock(loans.mutex_);
    if (--loans.count_ == 0) loans.returned_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable returned_;
  std::size_t count_ = 0;
};

Status wrong_length(const char* what) {
  return error(reason::kInternalError, "the server's count of the ", what, "'s bytes is wrong");
}

/// Reads a download's chunks into `out`, which starts at `offset` of the tensor.
Status receive(Stream& stream, std::uint64_t offset, std::span<std::byte> out) {
  std::size_t filled = 0;
  Status fault;
  for (grpc::ByteBuffer frame; fault.ok() && stream.read(frame);) {
    v1::DownloadResponse head;
    StatusOr<wire::Payload> payload = wire::Payload::parse(frame, head);
    if (payload.ok() && head.offset() == offset + filled &&
        payload->size() <= out.size() - filled) {
      const std::size_t size = payload->size();
      payload->read(out.subspan(filled, size));
      filled += size;
    } else {
      fault = wrong_length("download");
      stream.cancel();
    }
  }
  fault.Update(stream.finish());
  if (filled != out.size()) fault.Update(wrong_length("download"));
  return fault;
}

}  // namespace

Connection::Connection(std::string address, const ClientOptions& options)
    : address_(std::move(address)),
      deadline_(options.deadline),
      chunk_bytes_(
          options.chunk_bytes == 0
              ? wire::kDefaultChunkBytes
              : std::clamp(options.chunk_bytes, wire::kSmallestChunkBytes, kLargestChunkBytes)),
      control_(make_channel(address_, options.use_proxy)) {
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const int count = options.connections > 0 ? std::min(options.connections, kMostConnections)
                                            : std::clamp(cores / 2, 4, 8);
  for (int i = 0; i < count; ++i) bulk_.push_back(make_channel(address_, options.use_proxy));
}

Status Connection::call(const char* method, const Message& request, Message& response,
                        const CallOptions& options) const {
  grpc::ByteBuffer frame;
  RETURN_IF_ERROR(Stream(*this, options).exchange(method, wire::serialize(request), frame));
  return wire::parse(frame, response);
}

std::size_t Connection::stripes_for(std::size_t size_bytes) const {
  return std::clamp<std::size_t>(size_bytes / kShortestStripeBytes, 1, bulk_.size());
}

Status Connection::upload(const LeasedId& id, const TensorType& type,
                          std::span<const std::byte> bytes, const Placement& placement,
                          const std::stop_token& stop) const {
  const std::size_t stripes = stripes_for(bytes.size());
  // Stripes take the next chunk as they become free, so the rows arrive roughly in order.
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> complete = false;
  Loans loans;
  RETURN_IF_ERROR(run_together(stripes, stop, [&](std::size_t index, const std::stop_token& token) {
    Stream stream(*this, {token});
    stream.open("TensorService/Upload", index);
    v1::UploadRequest head;
    wire::encode(id, *head.mutable_header()->mutable_tensor());
    wire::encode(type, *head.mutable_header()->mutable_type());
    head.mutable_header()->set_partial(stripes > 1);
    head.mutable_header()->set_shard(placement.shard);
    if (placement.device) head.mutable_header()->set_device(*placement.device);
    bool open = true;
    for (wire::ChunkPace pace(chunk_bytes_); open; head.Clear()) {
      const std::size_t offset = next.fetch_add(pace.size());
      if (offset >= bytes.size()) break;
      head.set_offset(offset);
      const Time start = Clock::now();
      open = stream.write(
          loans.lend(head, bytes.subspan(offset, std::min(pace.size(), bytes.size() - offset))));
      pace.wrote(Clock::now() - start);
    }
    if (open && head.has_header()) open = stream.write(wire::serialize(head));
    if (open) stream.close_writing();
    grpc::ByteBuffer frame;
    stream.read(frame);
    RETURN_IF_ERROR(stream.finish());
    v1::UploadResponse response;
    RETURN_IF_ERROR(wire::parse(frame, response));
    if (response.complete()) complete = true;
    return OkStatus();
  }));
  return complete ? OkStatus() : wrong_length("upload");
}

Status Connection::download(const LeasedId& id, std::span<std::byte> out,
                            const std::stop_token& stop) const {
  const std::size_t stripes = stripes_for(out.size());
  const std::size_t share = round_up(ceil_div(std::ssize(out), static_cast<std::int64_t>(stripes)),
                                     wire::kSmallestChunkBytes);
  return run_together(stripes, stop, [&](std::size_t index, const std::stop_token& token) {
    const std::size_t offset = std::min(index * share, out.size());
    const std::span<std::byte> part = out.subspan(offset, std::min(share, out.size() - offset));
    v1::DownloadRequest request;
    wire::encode(id, *request.mutable_tensor()->mutable_leased());
    request.set_offset(offset);
    request.set_size_bytes(part.size());
    request.set_chunk_bytes(chunk_bytes_);
    Stream stream(*this, {token});
    stream.open("TensorService/Download", index);
    if (stream.write(wire::serialize(request))) stream.close_writing();
    return receive(stream, offset, part);
  });
}

}  // namespace telemat::detail
