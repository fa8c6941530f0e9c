// Upload and Download. Each byte is copied once on the host: from the socket's buffers into pinned
// memory, or not at all from pinned memory to the socket, unless too much is lent to slow readers.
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

/// An answer that leads to no bulk socket work is taken up where it comes, which saves a wake-up.
template <class T>
bool always_light(const T& /*answer*/) {
  return true;
}

bool is_light_chunk(const Chunk& chunk) { return chunk->bytes().size() <= std::size_t{64} << 10; }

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

template <class Owner>
grpc::ByteBuffer frame_owning(const v1::DownloadResponse& head, std::span<const std::byte> bytes,
                              Owner owner) {
  return wire::serialize_chunk(
      head, bytes, [](void* held) { delete static_cast<Owner*>(held); },
      new Owner(std::move(owner)));
}

/// With no loan, the pinned memory goes back at once.
grpc::ByteBuffer chunk_frame(const v1::DownloadResponse& head, Chunk chunk, Loans::Loan loan) {
  const std::span<const std::byte> bytes = chunk->bytes();
  if (loan) return frame_owning(head, bytes, std::pair{std::move(loan), std::move(chunk)});
  std::vector<std::byte> copy(bytes.begin(), bytes.end());
  const std::span<const std::byte> copied = copy;
  return frame_owning(head, copied, std::move(copy));
}

/// The bytes that a download sends: the first `run_bytes` of every `stride_bytes` of a range.
struct Runs {
  ByteRange range{};
  std::uint64_t run_bytes = UINT64_MAX;
  std::uint64_t stride_bytes = UINT64_MAX;

  /// What is left of the run that `offset` lies in or just after, or else the next run. It is empty
  /// at the end.
  ByteRange from(std::uint64_t offset) const {
    const std::uint64_t phase = (offset - range.offset) % stride_bytes;
    if (phase < run_bytes) return {offset, std::min(run_bytes - phase, range.end() - offset)};
    offset += std::min(stride_bytes - phase, range.end() - offset);
    return {offset, std::min(run_bytes, range.end() - offset)};
  }
};

/// Leaves the range to be set once the tensor is known.
StatusOr<Runs> runs_of(const v1::DownloadRequest& request) {
  if (request.run_bytes() == 0 && request.stride_bytes() == 0) return Runs{};
  if (request.run_bytes() < wire::kSmallestChunkBytes ||
      request.stride_bytes() < request.run_bytes()) {
    return error(reason::kBadRequest, "a download cannot send runs of ", request.run_bytes(),
                 " bytes in strides of ", request.stride_bytes(), ": run_bytes must be at least ",
                 wire::kSmallestChunkBytes, ", and stride_bytes at least run_bytes");
  }
  return Runs{{}, request.run_bytes(), request.stride_bytes()};
}

std::size_t largest_chunk_of(const v1::DownloadRequest& request) {
  if (request.chunk_bytes() == 0) return wire::kDefaultChunkBytes;
  return std::clamp<std::size_t>(request.chunk_bytes(), wire::kSmallestChunkBytes,
                                 kLargestChunkBytes);
}

Task download(Call& call) {
  Tensors& tensors = call.engine().tensors();
  v1::DownloadRequest request;
  const Status status = co_await call.receive(request);
  CO_RETURN_IF_ERROR(status);
  CO_ASSIGN_OR_RETURN(const TensorRef ref, wire::decode(request.tensor()));
  CO_ASSIGN_OR_RETURN(Runs runs, runs_of(request));
  Pending<PinnedTensor> pinning = call.pending<PinnedTensor>();
  tensors.pin_early(call.tenant(), ref, call.until_cancelled(pinning.completion(always_light)),
                    call.interest());
  CO_ASSIGN_OR_RETURN(const PinnedTensor tensor, co_await pinning);

  const std::uint64_t size = tensor->info.type.size_bytes();
  runs.range = {request.offset(), request.has_size_bytes()
                                      ? request.size_bytes()
                                      : size - std::min(size, request.offset())};
  CO_RETURN_IF_ERROR(check_range("a download", runs.range, tensor->info.type));
  const std::size_t largest = largest_chunk_of(request);
  wire::ChunkPace pace(largest);
  ByteRange run = runs.from(runs.range.offset);
  const auto next_range = [&] {
    // A client that asks for runs has chosen their size to suit its link.
    const std::uint64_t most = request.run_bytes() != 0 ? largest : pace.size();
    return ByteRange{run.offset, std::min(most, run.size_bytes)};
  };
  const auto fetch = [&] {
    Pending<Chunk> pending = call.pending<Chunk>();
    tensors.read(call.tenant(), ref, tensor, next_range(), pending.completion(is_light_chunk));
    return pending;
  };
  Loans::Loan loan;  // For the chunk that has been fetched ahead.
  std::optional<Pending<Chunk>> next;
  if (run.size_bytes > 0) next = fetch();
  Pending<std::monostate> verdict = call.pending<std::monostate>();
  tensors.confirm(tensor, call.until_cancelled(verdict.completion(always_light)), call.interest());

  v1::DownloadResponse head;
  head.set_instance(call.engine().instance());
  head.set_offset(run.offset);
  wire::encode(tensor->info, *head.mutable_info());
  std::optional<grpc::ByteBuffer> last;
  if (run.size_bytes == 0) last = wire::serialize(head);
  while (run.size_bytes > 0) {
    if (!next) next = fetch();
    Pending<Chunk>& reading = *next;
    CO_ASSIGN_OR_RETURN(Chunk chunk, co_await reading);
    next.reset();
    const ByteRange range{run.offset, chunk->bytes().size()};
    Loans::Loan its_loan = std::exchange(loan, nullptr);
    if (!its_loan) its_loan = tensors.borrow(tensor, range);
    head.set_offset(range.offset);
    run = runs.from(range.end());
    // The device copies the next chunk while the socket takes this one.
    if (run.size_bytes > 0) loan = tensors.borrow(tensor, next_range());
    if (loan) next = fetch();
    const grpc::ByteBuffer frame = chunk_frame(head, std::move(chunk), std::move(its_loan));
    if (run.size_bytes == 0 && verdict.await_ready()) {
      last = frame;  // It goes in one write with the status.
      break;
    }
    const Time start = Clock::now();
    const bool sent = co_await call.write(frame);
    pace.wrote(Clock::now() - start);
    call.await_engine();
    if (!sent) co_return error(reason::kCallCancelled, "the download's reader went away");
    head.Clear();
  }
  const StatusOr<std::monostate> written = co_await verdict;
  CO_RETURN_IF_ERROR(written.status());
  co_return last ? call.reply_frame(*last) : OkStatus();
}

}  // namespace

std::span<const Method> transfer_methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {"/telemat.v1.TensorService/Upload", upload, true},
      {.path = "/telemat.v1.TensorService/Download",
       .handler = download,
       .is_stream = true,
       .notices_end = true},
  });
  return kMethods;
}

}  // namespace telemat::rpc
