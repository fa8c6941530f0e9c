#include "client/src/local_route.h"

#include <algorithm>

#include "telemat/v1/local.pb.h"
#include "wire/tensors.h"

namespace telemat::detail {
namespace {

/// A request costs as much as the server's copy of a MiB or two.
constexpr Cut kCutInPlace{2, std::size_t{4} << 20, std::size_t{64} << 20};
constexpr std::size_t kMostCopiesInPlace = 16;
constexpr std::size_t kLeastBytesToCopy = std::size_t{1} << 20;
constexpr std::chrono::milliseconds kRingPatience{500};

/// What the threads of one transfer share, and do not change.
struct LocalTransfer {
  Cargo& cargo;
  LocalLink& link;
  Time deadline;
  /// By upload and by download: where its bytes are, if the server can reach them.
  std::vector<std::optional<RegionOffset>> sources{};
  std::vector<std::optional<RegionOffset>> targets{};
  std::vector<bool> provisional{};  ///< By download.
  Cut upload_cut{};
  Cut ring_cut{};
  std::size_t window = 0;  ///< The most copies that one thread has unanswered.
};

Status local_socket_broke() { return error(reason::kNoConnection, "the local socket broke"); }

/// Whether gRPC may succeed where shared memory gave `status`.
bool is_local_trouble(const Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         has_reason(status, reason::kBusy) || has_reason(status, reason::kRegionNotFound);
}

bool writes_id(const Program& program, const LeasedId& id) {
  return std::ranges::any_of(program.outputs, [&](const Output& output) {
    const auto* kept = std::get_if<LeasedId>(&output.destination);
    return kept != nullptr && *kept == id;
  });
}

/// One thread's share. It sends all the uploads that it can get before it asks for any download,
/// so no upload ever waits for a slot that a download holds.
class Porter {
 public:
  /// `slots` is a segment of the ring, which is `region`; or empty, if all is copied in place.
  Porter(const LocalTransfer& transfer, std::span<std::byte> slots, std::uint64_t region,
         std::stop_token stop)
      : transfer_(transfer),
        slots_(slots),
        region_(region),
        stop_(std::move(stop)),
        mailbox_(transfer.link) {
    for (std::size_t at = 0; at < slots.size(); at += Ring::kSlotBytes) free_slots_.push_back(at);
  }

  Status run() {
    const Status status = carry();
    if (!status.ok()) withdraw();
    return status;
  }

 private:
  struct Copy {
    std::variant<Piece, Stripe> bytes;
    std::optional<std::size_t> slot;
  };

  Status carry() {
    Cargo& cargo = transfer_.cargo;
    for (std::deque<Piece> pieces; !(pieces = cargo.take_pieces(transfer_.upload_cut)).empty();) {
      if (has_room_for(pieces.size())) {
        for (const Piece& piece : pieces) cargo.opened(*piece.upload);
      }
      for (const Piece& piece : pieces) RETURN_IF_ERROR(upload(piece));
    }
    // Another thread may still have an upload to open.
    if (!cargo.downloads().empty() && !cargo.await_job_due(stop_)) return interruption();
    const auto cut_first = [&](const Stripe& whole) { return cut(whole); };
    while (true) {
      // Room comes first, or this thread would sit on rows that another could fetch.
      RETURN_IF_ERROR(make_room(!slots_.empty()));
      const std::optional<Stripe> stripe = cargo.take_stripe(cut_first);
      if (!stripe) break;
      download(*stripe);
    }
    while (!copies_.empty()) RETURN_IF_ERROR(await_one());
    return OkStatus();
  }

  std::vector<Stripe> cut(const Stripe& whole) const {
    const std::size_t at = whole.download - transfer_.cargo.downloads().data();
    const std::uint64_t most =
        transfer_.targets[at] ? kCutInPlace.most_bytes
                              : transfer_.ring_cut.piece_bytes(whole.download->out.size(), false);
    const auto [offset, size] = whole.range;
    if (size <= most) return {whole};
    return {{whole.download, {offset, most}}, {whole.download, {offset + most, size - most}}};
  }

  bool has_room_for(std::size_t count) const {
    return copies_.size() + count <= transfer_.window &&
           (slots_.empty() || count <= free_slots_.size());
  }

  Status make_room(bool needs_slot) {
    if (stop_.stop_requested() || Clock::now() >= transfer_.deadline) return interruption();
    while (copies_.size() >= transfer_.window || (needs_slot && free_slots_.empty())) {
      RETURN_IF_ERROR(await_one());
    }
    return OkStatus();
  }

  /// Says where `range` of an array is, and returns the slot that it takes if it is not in place.
  std::optional<std::size_t> place(const std::optional<RegionOffset>& array, ByteRange range,
                                   v1::SharedRange& out) {
    out.set_size_bytes(range.size_bytes);
    out.set_region(array ? array->region : region_);
    out.set_offset(array ? array->offset + range.offset : free_slots_.back());
    if (array) return std::nullopt;
    free_slots_.pop_back();
    return out.offset();
  }

  Status upload(const Piece& piece) {
    const auto& array = transfer_.sources[piece.upload - transfer_.cargo.uploads().data()];
    RETURN_IF_ERROR(make_room(!array));
    transfer_.cargo.opened(*piece.upload);
    v1::LocalRequest request;
    v1::LocalUpload& upload = *request.mutable_upload();
    piece.describe_upload(*upload.mutable_header());
    upload.set_offset(piece.range.offset);
    const std::optional<std::size_t> slot = place(array, piece.range, *upload.mutable_source());
    if (slot) std::ranges::copy(piece.bytes(), slots_.begin() + *slot);
    copies_.emplace(mailbox_.send(request), Copy{piece, slot});
    return OkStatus();
  }

  void download(const Stripe& stripe) {
    const std::size_t at = stripe.download - transfer_.cargo.downloads().data();
    v1::LocalRequest request;
    v1::LocalDownload& download = *request.mutable_download();
    wire::encode(stripe.download->remote->id, *download.mutable_tensor()->mutable_leased());
    download.set_offset(stripe.range.offset);
    download.set_provisional(transfer_.provisional[at]);
    const auto slot = place(transfer_.targets[at], stripe.range, *download.mutable_target());
    copies_.emplace(mailbox_.send(request), Copy{stripe, slot});
  }

  Status interruption() const {
    if (stop_.stop_requested()) return error(reason::kCallCancelled, "the transfer was cancelled");
    if (transfer_.link.broken()) return local_socket_broke();
    return absl::DeadlineExceededError("the transfer did not finish within the client's deadline");
  }

  Status await_one() {
    const std::optional<LocalLink::Reply> reply = mailbox_.receive(transfer_.deadline, stop_);
    return reply ? settle(*reply) : interruption();
  }

  Status settle(const LocalLink::Reply& reply) {
    const auto entry = copies_.extract(reply.tag);
    if (entry.empty()) return OkStatus();  // It answers a cancel.
    const auto& [bytes, slot] = entry.mapped();
    Cargo& cargo = transfer_.cargo;
    if (const auto* piece = std::get_if<Piece>(&bytes)) {
      if (reply.status.ok()) cargo.sent(piece->range.size_bytes);
      if (reply.status.ok() && reply.complete) cargo.completed(*piece->upload);
    } else if (const auto& stripe = std::get<Stripe>(bytes); reply.status.ok()) {
      const auto [offset, size] = stripe.range;
      if (slot)
        std::ranges::copy(slots_.subspan(*slot, size), stripe.download->out.begin() + offset);
      cargo.received(size);
    } else {
      cargo.put_back(stripe, 0);
    }
    if (slot) free_slots_.push_back(*slot);
    return reply.status;
  }

  /// Cancels the copies, and waits for the server to let go of their memory: for as long as it
  /// takes if that is the caller's, and briefly if it is the ring's, which can be thrown away.
  void withdraw() {
    for (const auto& [tag, copy] : copies_) {
      v1::LocalRequest request;
      request.mutable_cancel()->set_tag(tag);
      mailbox_.send(request);
    }
    const auto is_in_place = [](const auto& entry) { return !entry.second.slot; };
    for (std::size_t due = 2 * copies_.size(); due > 0; --due) {
      const Time until =
          std::ranges::any_of(copies_, is_in_place) ? Time::max() : Clock::now() + kRingPatience;
      const std::optional<LocalLink::Reply> reply = mailbox_.receive(until, {});
      if (!reply) {
        transfer_.link.hang_up();
        break;
      }
      settle(*reply).IgnoreError();
    }
    while (!copies_.empty()) settle({copies_.begin()->first, local_socket_broke()}).IgnoreError();
  }

  const LocalTransfer& transfer_;
  const std::span<std::byte> slots_;
  const std::uint64_t region_;
  const std::stop_token stop_;
  LocalLink::Mailbox mailbox_;
  std::vector<std::size_t> free_slots_;   ///< By their offsets.
  std::map<std::uint64_t, Copy> copies_;  ///< The unanswered ones, by tag.
};

/// One thread copies about 10 GB/s, and eight all that the memory can carry.
std::size_t porters_for(std::uint64_t size_bytes) {
  static const std::size_t most = std::clamp(std::thread::hardware_concurrency() / 2, 2U, 8U);
  return std::clamp<std::size_t>(size_bytes / kLeastBytesToCopy, 1, most);
}

}  // namespace

Status LocalRoute::carry(Cargo& cargo, const std::shared_ptr<LocalLink>& link, const Program* job,
                         const std::stop_token& stop) {
  LocalTransfer transfer{cargo, *link, deadline_ ? Clock::now() + *deadline_ : Time::max()};
  std::optional<std::uint64_t> ring_up;
  std::optional<std::uint64_t> ring_down;
  for (const Shipment::Upload& upload : cargo.uploads()) {
    if (!transfer.sources.emplace_back(arrays_.locate(upload.tensor.bytes, link))) {
      ring_up = ring_up.value_or(0) + upload.tensor.bytes.size();
    }
  }
  for (const Shipment::Download& download : cargo.downloads()) {
    if (!transfer.targets.emplace_back(arrays_.locate(download.out, link))) {
      ring_down = ring_down.value_or(0) + download.out.size();
    }
    transfer.provisional.push_back(job != nullptr && writes_id(*job, download.remote->id));
  }

  const bool in_place = !ring_up && !ring_down;
  Ring::Segments segments;
  if (!in_place) segments = ring_.borrow(porters_for(*std::max(ring_up, ring_down)));
  std::vector<std::uint64_t> regions;
  for (const auto& segment : segments) {
    const std::optional<std::uint64_t> region = segment->region_on(link);
    if (!region) break;
    regions.push_back(*region);
  }
  const std::size_t porters = in_place ? 1 : regions.size();
  transfer.window = in_place ? kMostCopiesInPlace : 2 * Ring::kSlots;
  transfer.ring_cut = {porters, kLeastBytesToCopy, Ring::kSlotBytes};
  transfer.upload_cut = ring_up ? transfer.ring_cut : kCutInPlace;

  Status status;
  if (link->reserve(porters * transfer.window)) {
    status = crew_.run(porters, stop, [&](std::size_t index, const std::stop_token& token) {
      if (in_place) return Porter(transfer, {}, 0, token).run();
      return Porter(transfer, segments[index]->bytes(), regions[index], token).run();
    });
    link->unreserve(porters * transfer.window);
  }
  ring_.give_back(std::move(segments), !link->usable());
  return is_local_trouble(status) && !stop.stop_requested() ? OkStatus() : status;
}

}  // namespace telemat::detail
