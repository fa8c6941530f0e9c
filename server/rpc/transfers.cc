// Upload and Download. Each byte is copied once on the host: from the socket's buffers into pinned
// memory, or not at all from pinned memory to the socket.
#include <algorithm>
#include <array>

#include "server/rpc/call.h"
#include "telemat/v1/tensor_service.pb.h"
#include "wire/chunk_pace.h"
#include "wire/tensors.h"

namespace telemat::rpc {
namespace {

static_assert(v1::UploadRequest::kDataFieldNumber == wire::kDataField &&
              v1::DownloadResponse::kDataFieldNumber == wire::kDataField);

Status check_range(const char* what, ByteRange range, const TensorType& type) {
  const std::size_t size = type.size_bytes();
  if (range.offset <= size && range.size_bytes <= size - range.offset) return OkStatus();
  return error(reason::kSizeMismatch, what, " of ", range.size_bytes, " bytes at offset ",
               range.offset, " does not fit ", to_string(type), ", which has ", size, " bytes");
}

StatusOr<Upload> open_upload(Call& call, const v1::UploadRequest& first) {
  if (!first.has_header()) {
    return error(reason::kBadRequest, "an upload's first message must have the header");
  }
  const v1::UploadHeader& header = first.header();
  ASSIGN_OR_RETURN(const TensorType type, wire::decode(header.type()));
  Placement placement{.shard = header.shard()};
  if (header.has_device()) placement.device = header.device();
  return call.engine().uploads().open(call.tenant(), wire::decode(header.tensor()), type,
                                      placement);
}

Task upload(Call& call) {
  Uploads& uploads = call.engine().uploads();
  std::optional<Upload> upload;
  bool partial = false;
  const auto discard = [&](const Status& status) {
    if (upload) uploads.discard(*upload, status);
    return status;
  };

  while (true) {
    grpc::ByteBuffer frame;
    const bool arrived = co_await call.read(frame);
    call.await_engine();
    if (!arrived) break;
    v1::UploadRequest head;
    StatusOr<wire::Payload> payload = wire::Payload::parse(frame, head);
    if (!payload.ok()) co_return discard(payload.status());
    if (const Status known = wire::check_known(head); !known.ok()) co_return discard(known);
    if (!upload) {
      CO_ASSIGN_OR_RETURN(upload, open_upload(call, head));
      partial = head.header().partial();
    } else if (head.has_header()) {
      co_return discard(error(reason::kBadRequest, "only the first message may have a header"));
    }
    const Status fits = check_range("a chunk", {head.offset(), payload->size()}, upload->type);
    if (!fits.ok()) co_return discard(fits);

    for (std::uint64_t offset = head.offset(); payload->size() > 0;) {
      Pending<Chunk> pending = call.pending<Chunk>();
      uploads.stage(*upload, {offset, std::min(payload->size(), kLargestChunkBytes)},
                    pending.completion());
      CO_ASSIGN_OR_RETURN(Chunk chunk, co_await pending);
      const std::size_t size = chunk->bytes().size();
      payload->read(chunk->bytes());
      CO_RETURN_IF_ERROR(uploads.write(*upload, offset, std::move(chunk)));
      offset += size;
    }
  }
  if (!upload) co_return error(reason::kBadRequest, "the upload has no messages");

  Pending<UploadProgress> flushed = call.pending<UploadProgress>();
  uploads.flush(*upload, flushed.completion());
  CO_ASSIGN_OR_RETURN(const UploadProgress progress, co_await flushed);
  if (!progress.complete && !partial) {
    co_return discard(error(reason::kSizeMismatch, to_string(upload->type), " takes ",
                            upload->type.size_bytes(), " bytes, but the upload ended after ",
                            progress.received_bytes));
  }
  v1::UploadResponse response;
  response.set_received_bytes(progress.received_bytes);
  response.set_complete(progress.complete);
  co_return call.reply(response);
}

grpc::ByteBuffer lend(const v1::DownloadResponse& head, Chunk chunk) {
  const std::span<const std::byte> bytes = chunk->bytes();
  return wire::serialize_chunk(
      head, bytes, [](void* lent) { delete static_cast<Chunk*>(lent); },
      new Chunk(std::move(chunk)));
}

Task download(Call& call) {
  Tensors& tensors = call.engine().tensors();
  v1::DownloadRequest request;
  const Status status = co_await call.receive(request);
  CO_RETURN_IF_ERROR(status);
  CO_ASSIGN_OR_RETURN(const TensorRef ref, wire::decode(request.tensor()));
  Pending<PinnedTensor> pinning = call.pending<PinnedTensor>();
  tensors.pin(call.tenant(), ref, pinning.completion());
  CO_ASSIGN_OR_RETURN(const PinnedTensor tensor, co_await pinning);

  const std::uint64_t size = tensor->info.type.size_bytes();
  const ByteRange range{request.offset(), request.has_size_bytes()
                                              ? request.size_bytes()
                                              : size - std::min(size, request.offset())};
  CO_RETURN_IF_ERROR(check_range("a download", range, tensor->info.type));
  wire::ChunkPace pace(request.chunk_bytes() == 0
                           ? wire::kDefaultChunkBytes
                           : std::clamp<std::size_t>(request.chunk_bytes(),
                                                     wire::kSmallestChunkBytes,
                                                     kLargestChunkBytes));
  v1::DownloadResponse head;
  head.set_instance(call.engine().instance());
  head.set_offset(range.offset);
  wire::encode(tensor->info, *head.mutable_info());
  if (range.size_bytes == 0) co_return call.reply(head);

  const auto fetch = [&](std::uint64_t offset) {
    Pending<Chunk> pending = call.pending<Chunk>();
    tensors.read(call.tenant(), ref, tensor, {offset, std::min(pace.size(), range.end() - offset)},
                 pending.completion());
    return pending;
  };
  Pending<Chunk> next = fetch(range.offset);
  for (std::uint64_t offset = range.offset; offset < range.end();) {
    CO_ASSIGN_OR_RETURN(Chunk chunk, co_await next);
    head.set_offset(offset);
    offset += chunk->bytes().size();
    // The device copies the next chunk while the socket takes this one.
    if (offset < range.end()) next = fetch(offset);
    const grpc::ByteBuffer frame = lend(head, std::move(chunk));
    const Time start = Clock::now();
    const bool sent = co_await call.write(frame);
    pace.wrote(Clock::now() - start);
    call.await_engine();
    if (!sent) co_return error(reason::kCallCancelled, "the download's reader went away");
    head.Clear();
  }
  co_return OkStatus();
}

}  // namespace

std::span<const Method> transfer_methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"/telemat.v1.TensorService/Upload", upload, true},
      {"/telemat.v1.TensorService/Download", download, true},
  });
  return kMethods;
}

}  // namespace telemat::rpc
