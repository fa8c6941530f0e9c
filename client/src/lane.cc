#include "client/src/lane.h"

#include <algorithm>

#include "core/shape.h"
#include "telemat/v1/tensor_service.pb.h"
#include "wire/frames.h"
#include "wire/tensors.h"

namespace telemat::detail {
namespace {

/// A whole group, and some that only wait for their answers.
constexpr std::size_t kMostUploadStreams = kLargestUploadGroup + 2;
/// After a failure, uploads get this long to end in good order. The server may read a cancelled
/// stream after its id has been released, which would open the upload anew and hold its memory.
constexpr std::chrono::milliseconds kUploadGrace{200};

Status wrong_download_length() {
  return error(reason::kInternalError, "the server's count of the download's bytes is wrong");
}

}  // namespace

Loans::~Loans() {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return count_ == 0; });
}

grpc::ByteBuffer Loans::lend(const wire::Message& head, std::span<const std::byte> bytes) {
  if (bytes.empty()) return wire::serialize(head);
  {
    const std::scoped_lock lock(mutex_);
    ++count_;
  }
  return wire::serialize_chunk(head, bytes, &Loans::take_back, this);
}

void Loans::take_back(void* self) {
  auto& loans = *static_cast<Loans*>(self);
  const std::scoped_lock lock(loans.mutex_);
  if (--loans.count_ == 0) loans.returned_.notify_one();
}

Lane::Sending::Sending(const Lane& lane, const Shipment::Upload& what)
    : stream(lane.convoy_.connection, lane.link_, "TensorService/Upload", {}), upload(&what) {}

Lane::Receiving::Receiving(const Lane& lane, const Stripe& what)
    : stream(lane.convoy_.connection, lane.link_, "TensorService/Download",
             lane.convoy_.winding_down()),
      stripe(what) {}

void Lane::run() {
  Stream::Event event;
  while (true) {
    send_more();
    // Another lane may still have an upload to open.
    if (receives_ && uploads_.empty() && !convoy_.cargo.await_job_due(convoy_.winding_down()))
      return;
    receive_more();
    if (uploads_.empty() && !download_) return;
    const bool failed = convoy_.failed();
    if (!Stream::next(event, uploads_.empty() ? std::nullopt : std::optional(kUploadGrace))) {
      if (!failed) continue;
      for (Sending& sending : uploads_) sending.stream.cancel();
    } else if (!download_ || event.stream != &download_->stream) {
      on_upload_event(event);
    } else if (event.kind == Stream::Event::Kind::kMessage) {
      on_chunk(event.message);
    } else if (event.kind == Stream::Event::Kind::kEnded) {
      on_download_end();
    }
  }
}

void Lane::take_pieces() {
  pieces_.clear();
  if (!convoy_.winding_down().stop_requested()) {
    pieces_ = convoy_.cargo.take_pieces({convoy_.senders, kShortestStripeBytes, link_.up.size()});
  }
  sends_ = !pieces_.empty();
  // The server always reads a stream's first message, so only the want of a stream holds one up.
  if (uploads_.size() + pieces_.size() <= kMostUploadStreams) {
    for (const Piece& piece : pieces_) convoy_.cargo.opened(*piece.upload);
  }
  for (Sending& sending : uploads_) {
    if (sending.closed || std::ranges::count(pieces_, sending.upload, &Piece::upload) > 0) continue;
    sending.closed = true;
    sending.stream.close_writing();
  }
}

void Lane::send_more() {
  if (!sends_ || writing_ != nullptr) return;
  if (pieces_.empty() || convoy_.winding_down().stop_requested()) take_pieces();
  if (pieces_.empty()) return;
  const Piece piece = pieces_.front();
  auto sending = std::ranges::find_if(
      uploads_, [&](const Sending& each) { return each.upload == piece.upload && !each.closed; });
  v1::UploadRequest head;
  if (sending == uploads_.end()) {
    if (uploads_.size() == kMostUploadStreams) return;
    sending = uploads_.emplace(uploads_.end(), *this, *piece.upload);
    piece.describe_upload(*head.mutable_header());
    convoy_.cargo.opened(*piece.upload);
  } else if (!sending->stream.writable()) {
    return;  // It is about to end, and to say why.
  }
  pieces_.pop_front();
  head.set_offset(piece.range.offset);
  // If the other lanes are likely to take the rest, the stream's end goes in the same write.
  sending->closed = piece.left_bytes <= (convoy_.senders - 1) * piece.range.size_bytes;
  writing_ = &*sending;
  write_bytes_ = piece.range.size_bytes;
  write_start_ = Clock::now();
  sending->stream.write(loans_.lend(head, piece.bytes()), sending->closed);
}

void Lane::on_upload_event(const Stream::Event& event) {
  const auto sending = std::ranges::find_if(
      uploads_, [&](const Sending& each) { return &each.stream == event.stream; });
  if (event.kind == Stream::Event::Kind::kWritten) {
    writing_ = nullptr;
    link_.up.carried(write_bytes_, Clock::now() - write_start_);
    convoy_.cargo.sent(write_bytes_);
    return;
  }
  if (event.kind == Stream::Event::Kind::kMessage) {
    v1::UploadResponse response;
    sending->complete = wire::parse(event.message, response).ok() && response.complete();
    return;
  }
  if (writing_ == &*sending) writing_ = nullptr;
  if (!sending->stream.status().ok()) {
    convoy_.note_failure(sending->stream, *sending->upload->remote->lease);
    convoy_.wind_down();
  } else if (sending->complete) {
    convoy_.cargo.completed(*sending->upload);
  }
  // A write ends when a buffer has taken it, so only the answer shows how slow the link is.
  if (const Duration took = Clock::now() - write_start_; took > wire::ChunkPace::kSlow) {
    link_.up.carried(0, took);
  }
  uploads_.erase(sending);
}

std::size_t Lane::download_chunk_bytes() const {
  return std::max(link_.up.size(), link_.down.size());
}

std::vector<Stripe> Lane::divide(const Stripe& whole) const {
  const std::uint64_t size = whole.range.size_bytes;
  const std::size_t ways =
      std::clamp<std::size_t>(size / kShortestStripeBytes, 1, convoy_.receivers);
  if (whole.is_share || whole.stride_bytes != 0) return {whole};
  // The server sends runs in whole chunks from the start, which only a fast link can take. A plain
  // range it starts gently.
  const bool take_turns =
      download_chunk_bytes() >= std::min(kShortestStripeBytes, convoy_.connection.chunk_bytes());
  const Cut cut{ways, wire::kSmallestChunkBytes, take_turns ? wire::kDefaultChunkBytes : SIZE_MAX};
  const bool streamed = take_turns && convoy_.cargo.streamed();
  const std::uint64_t run =
      std::max<std::uint64_t>(cut.piece_bytes(size, streamed),
                              std::min(cut.piece_bytes(size, false), kShortestStripeBytes));
  std::vector<Stripe> shares;
  for (std::uint64_t start = 0; shares.size() < ways && (start < size || start == 0);
       start += run) {
    const std::uint64_t length = take_turns ? size - start : std::min(run, size - start);
    shares.push_back({.download = whole.download,
                      .range = {whole.range.offset + start, length},
                      .run_bytes = take_turns ? run : 0,
                      .stride_bytes = take_turns ? run * ways : 0,
                      .is_share = true});
  }
  return shares;
}

void Lane::receive_more() {
  Cargo& cargo = convoy_.cargo;
  if (!receives_ || download_ || !cargo.job_due() || convoy_.winding_down().stop_requested() ||
      (convoy_.downloads_wait && !cargo.uploads_whole())) {
    return;
  }
  const std::optional<Stripe> stripe =
      cargo.take_stripe([&](const Stripe& whole) { return divide(whole); });
  if (!stripe) return;
  v1::DownloadRequest request;
  wire::encode(stripe->download->remote->id, *request.mutable_tensor()->mutable_leased());
  request.set_offset(stripe->range.offset);
  request.set_size_bytes(stripe->range.size_bytes);
  request.set_run_bytes(stripe->run_bytes);
  request.set_stride_bytes(stripe->stride_bytes);
  request.set_chunk_bytes(stripe->run_bytes != 0 ? download_chunk_bytes()
                                                 : convoy_.connection.chunk_bytes());
  download_.emplace(*this, *stripe).stream.write(wire::serialize(request), true);
}

void Lane::on_chunk(const grpc::ByteBuffer& frame) {
  Receiving& download = *download_;
  v1::DownloadResponse head;
  StatusOr<wire::Payload> payload = wire::Payload::parse(frame, head);
  const ByteRange run = download.stripe.run_after(download.received);
  if (!payload.ok() || head.offset() != run.offset || payload->size() > run.size_bytes) {
    return convoy_.fail(wrong_download_length());
  }
  const std::size_t size = payload->size();
  payload->read(download.stripe.download->out.subspan(run.offset, size));
  download.received += size;
  const Time now = Clock::now();
  if (download.last_chunk) link_.down.carried(size, now - *download.last_chunk);
  download.last_chunk = now;
  convoy_.cargo.received(size);
}

void Lane::on_download_end() {
  const Receiving& download = *download_;
  const Status status = download.stream.status();
  if (status.ok()) {
    if (download.stripe.run_after(download.received).size_bytes != 0) {
      convoy_.fail(wrong_download_length());
    }
  } else {
    if (!absl::IsCancelled(status) || !convoy_.winding_down().stop_requested()) {
      convoy_.note_failure(download.stream, *download.stripe.download->remote->lease);
    }
    // Another lane may take it up. It counts only with the OK of a later stream.
    convoy_.cargo.put_back(download.stripe, download.received);
    receives_ = false;
  }
  download_.reset();
}

}  // namespace telemat::detail
