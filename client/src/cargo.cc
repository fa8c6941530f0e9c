#include "client/src/cargo.h"

#include <algorithm>

#include "core/shape.h"
#include "telemat/v1/tensor_service.pb.h"
#include "wire/tensors.h"

namespace telemat::detail {
namespace {

constexpr std::int64_t kPieceAlignment = 4096;
/// A streamed tensor goes in this many waves, so that little is left to do after the last.
constexpr std::size_t kWaves = 8;
constexpr std::chrono::seconds kAbandonDeadline{1};

/// An upload that the server has not heard of lacks all its bytes.
StatusOr<v1::GetUploadResponse> ask_about_upload(const Connection& connection, const LeasedId& id,
                                                 std::uint64_t size_bytes,
                                                 const std::stop_token& stop) {
  v1::GetUploadRequest request;
  wire::encode(id, *request.mutable_tensor());
  v1::GetUploadResponse response;
  const Status status = connection.call("TensorService/GetUpload", request, response, {stop});
  if (has_reason(status, reason::kIdNotFound)) {
    response.add_missing()->set_size_bytes(size_bytes);
    return response;
  }
  RETURN_IF_ERROR(status);
  const auto fits = [&](const v1::ByteRange& gap) {
    return gap.offset() <= size_bytes && gap.size_bytes() <= size_bytes - gap.offset();
  };
  if (response.received_bytes() > size_bytes || !std::ranges::all_of(response.missing(), fits) ||
      response.complete() != response.missing().empty()) {
    return error(reason::kInternalError, "the server's count of the upload's bytes is wrong");
  }
  return response;
}

}  // namespace

void Piece::describe_upload(v1::UploadHeader& header) const {
  wire::encode(upload->remote->id, *header.mutable_tensor());
  wire::encode(upload->tensor.type, *header.mutable_type());
  header.set_partial(true);
  header.set_shard(upload->placement.shard);
  if (upload->placement.device) header.set_device(*upload->placement.device);
}

ByteRange Stripe::run_after(std::uint64_t received) const {
  if (stride_bytes == 0) return {range.offset + received, range.size_bytes - received};
  const std::uint64_t start = range.offset + received / run_bytes * stride_bytes;
  const std::uint64_t offset = std::min(start + received % run_bytes, range.end());
  return {offset, std::min(start + run_bytes, range.end()) - offset};
}

std::uint64_t Cut::piece_bytes(std::uint64_t size_bytes, bool streamed) const {
  const std::uint64_t share =
      round_up(ceil_div(size_bytes, ways * (streamed ? kWaves : 1)), kPieceAlignment);
  return std::min<std::uint64_t>(std::max<std::uint64_t>(share, least_bytes), most_bytes);
}

Cargo::Cargo(std::span<const Shipment::Upload> uploads, UploadGroups groups,
             std::span<const Shipment::Download> downloads, Options options,
             const std::function<void(const Progress&)>& on_progress)
    : uploads_(uploads),
      groups_(std::move(groups)),
      downloads_(downloads),
      options_(options),
      on_progress_(on_progress),
      job_due_(uploads.empty()) {
  for (const Shipment::Upload& upload : uploads) {
    const std::uint64_t size = upload.tensor.bytes.size();
    outgoing_.push_back({{ByteRange{0, size}}, size});
    progress_.total_send_bytes += size;
  }
  for (const Shipment::Download& download : downloads) {
    stripes_.push_back({&download, {0, download.out.size()}});
    progress_.total_receive_bytes += download.out.size();
  }
}

std::deque<Piece> Cargo::take_pieces(const Cut& cut) {
  std::deque<Piece> pieces;
  const std::scoped_lock lock(mutex_);
  for (; group_ < groups_.size(); ++group_) {
    const bool last_group = group_ + 1 == groups_.size();
    std::uint64_t largest = 1;
    std::uint64_t most_left = 1;
    for (const std::size_t at : groups_[group_]) {
      largest = std::max<std::uint64_t>(largest, uploads_[at].tensor.bytes.size());
      most_left = std::max(most_left, outgoing_[at].left_bytes);
    }
    const std::uint64_t most = cut.piece_bytes(largest, last_group && options_.streamed);
    for (const std::size_t at : groups_[group_]) {
      Outgoing& outgoing = outgoing_[at];
      if (outgoing.missing.empty()) continue;
      // Each gives the same share of its rows.
      const double share =
          static_cast<double>(outgoing.left_bytes) / static_cast<double>(most_left);
      const std::uint64_t wanted =
          round_up(std::max<std::int64_t>(share * static_cast<double>(most), 1), kPieceAlignment);
      ByteRange& gap = outgoing.missing.front();
      const ByteRange range{gap.offset, std::min({gap.size_bytes, wanted, most})};
      gap = {range.end(), gap.size_bytes - range.size_bytes};
      if (gap.size_bytes == 0) outgoing.missing.pop_front();
      outgoing.left_bytes -= range.size_bytes;
      outgoing.begun = true;
      pieces.push_back({&uploads_[at], range, outgoing.left_bytes});
    }
    if (!pieces.empty()) break;
  }
  return pieces;
}

void Cargo::opened(const Shipment::Upload& upload) {
  if (job_due_ || options_.job_waits) return;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(outgoing_[&upload - uploads_.data()].opened, true)) return;
  if (++opened_ == uploads_.size()) make_job_due();
}

void Cargo::completed(const Shipment::Upload& upload) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(outgoing_[&upload - uploads_.data()].whole, true)) return;
  if (++whole_ == uploads_.size()) make_job_due();
}

bool Cargo::uploads_whole() {
  const std::scoped_lock lock(mutex_);
  return whole_ == uploads_.size();
}

Status Cargo::survey(const Connection& connection, const std::stop_token& stop) {
  std::uint64_t arrived = 0;
  group_ = 0;
  for (std::size_t at = 0; at < uploads_.size(); ++at) {
    Outgoing& outgoing = outgoing_[at];
    const std::uint64_t size = uploads_[at].tensor.bytes.size();
    if (outgoing.whole) arrived += size;
    if (outgoing.whole || !outgoing.begun) continue;
    ASSIGN_OR_RETURN(const v1::GetUploadResponse answer,
                     ask_about_upload(connection, uploads_[at].remote->id, size, stop));
    arrived += answer.received_bytes();
    outgoing.missing.clear();
    outgoing.left_bytes = 0;
    for (const v1::ByteRange& gap : answer.missing()) {
      outgoing.missing.push_back({gap.offset(), gap.size_bytes()});
      outgoing.left_bytes += gap.size_bytes();
    }
    // Only the first gaps are listed. The job waits for the others too, so all that follows goes.
    if (const std::uint64_t end = answer.complete() ? size : outgoing.missing.back().end();
        end < size && answer.received_bytes() + outgoing.left_bytes < size) {
      outgoing.missing.push_back({end, size - end});
      outgoing.left_bytes += size - end;
    }
    if (answer.complete()) completed(uploads_[at]);
  }
  const std::scoped_lock lock(progress_mutex_);
  progress_.sent_bytes = surveyed_bytes_ = arrived;
  return OkStatus();
}

void Cargo::abandon_uploads(const Connection& connection) {
  for (std::size_t at = 0; at < uploads_.size(); ++at) {
    if (outgoing_[at].whole) continue;
    // A stream that is not partial discards its upload by ending early.
    v1::UploadRequest request;
    Piece{&uploads_[at]}.describe_upload(*request.mutable_header());
    request.mutable_header()->set_partial(false);
    v1::UploadResponse response;
    const auto discard = [&] {
      return connection.call("TensorService/Upload", request, response,
                             {{}, kAbandonDeadline, true});
    };
    Status status = discard();
    // The channel may not have known yet that its connection had broken.
    if (has_reason(status, reason::kNoConnection)) status = discard();
    if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) return;
  }
}

void Cargo::make_job_due() {
  if (!job_due_.exchange(true)) job_became_due_.notify_all();
}

bool Cargo::await_job_due(const std::stop_token& stop) {
  if (job_due_) return true;
  std::unique_lock lock(mutex_);
  return job_became_due_.wait(lock, stop, [&] { return job_due_.load(); });
}

std::optional<Stripe> Cargo::take_stripe(
    const std::function<std::vector<Stripe>(const Stripe&)>& divide) {
  const std::scoped_lock lock(mutex_);
  if (stripes_.empty() || downloads_held_) return std::nullopt;
  const std::vector<Stripe> parts = divide(stripes_.front());
  stripes_.pop_front();
  stripes_.insert(stripes_.begin(), parts.begin() + 1, parts.end());
  return parts.front();
}

void Cargo::put_back(const Stripe& stripe, std::uint64_t received) {
  const ByteRange run = stripe.run_after(received);
  const std::scoped_lock lock(mutex_);
  if (stripe.stride_bytes != 0 && run.size_bytes > 0) {
    const std::uint64_t next = run.offset - received % stripe.run_bytes + stripe.stride_bytes;
    if (next < stripe.range.end()) {
      stripes_.push_front({stripe.download,
                           {next, stripe.range.end() - next},
                           stripe.run_bytes,
                           stripe.stride_bytes});
    }
  }
  stripes_.push_front({stripe.download, run});
}

bool Cargo::delivered() {
  const std::scoped_lock lock(mutex_);
  return whole_ == uploads_.size() && (stripes_.empty() || downloads_held_);
}

void Cargo::sent(std::size_t size_bytes) {
  const std::scoped_lock lock(progress_mutex_);
  progress_.sent_bytes = std::min(progress_.sent_bytes + size_bytes, progress_.total_send_bytes);
  report();
}

void Cargo::received(std::size_t size_bytes) {
  const std::scoped_lock lock(progress_mutex_);
  progress_.received_bytes += size_bytes;
  report();
}

Progress Cargo::progress() {
  const std::scoped_lock lock(progress_mutex_);
  return progress_;
}

std::uint64_t Cargo::arrived_bytes() {
  const std::scoped_lock lock(progress_mutex_);
  return surveyed_bytes_ + progress_.received_bytes;
}

void Cargo::finish() {
  const std::scoped_lock lock(progress_mutex_);
  progress_.sent_bytes = progress_.total_send_bytes;
  report();
}

void Cargo::report() {
  if (!on_progress_) return;
  // Bytes that were lost on their way are sent again, but the count never goes back.
  Progress shown = progress_;
  shown.sent_bytes = most_sent_bytes_ = std::max(most_sent_bytes_, progress_.sent_bytes);
  on_progress_(shown);
}

}  // namespace telemat::detail
