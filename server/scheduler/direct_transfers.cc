#include "server/scheduler/direct_transfers.h"

#include <algorithm>

namespace telemat {

void DirectTransfers::add_device(Device& device, std::size_t piece_bytes) {
  for (const Stream stream : {Stream::kDownload, Stream::kUpload}) {
    routes_.push_back({device, stream, piece_bytes});
  }
}

void DirectTransfers::add(DirectTransfer transfer) {
  const ByteRange range{transfer.offset, transfer.memory.bytes.size()};
  Copy& copy = copies_.emplace_back(Copy{std::move(transfer), range.size_bytes});
  for (const auto& [device, bytes] : copy.value->extents()) {
    const std::uint64_t start = std::max(range.offset, bytes.offset);
    const std::uint64_t end = std::min(range.end(), bytes.end());
    if (start >= end) continue;
    Route& route = routes_[2 * device + (copy.upload ? 1 : 0)];
    route.lines[copy.client].push_back({&copy, {start, end - start}});
  }
}

void DirectTransfers::cancel(std::uint64_t client, std::optional<std::uint64_t> tag,
                             const Status& status) {
  for (Copy& copy : copies_) {
    if (copy.client == client && tag.value_or(copy.tag) == copy.tag) copy.status.Update(status);
  }
}

Status DirectTransfers::retire() {
  for (Route& route : routes_) {
    for (; !route.pieces.empty(); route.pieces.pop_front()) {
      const auto& [copy, ranges, event] = route.pieces.front();
      ASSIGN_OR_RETURN(const bool reached, event->reached());
      if (!reached) break;
      --copy->queued_pieces;
      if (!copy->upload) continue;
      for (const ByteRange& range : ranges) copy->value->land(range);
    }
  }
  return OkStatus();
}

Status DirectTransfers::queue() {
  for (Route& route : routes_) {
    for (bool moved = true; moved && route.pieces.size() < kQueuedPieces;) {
      ASSIGN_OR_RETURN(moved, take_turn(route));
    }
  }
  return OkStatus();
}

/// The size of the part's next piece, or 0 if it must wait.
std::uint64_t DirectTransfers::ready_bytes(const Route& route, const Part& part) {
  const Value& value = *part.copy->value;
  if (!part.copy->status.ok() || !value.failure().ok()) return 0;
  const std::uint64_t most = std::min<std::uint64_t>(part.left.size_bytes, route.piece_bytes);
  if (!part.copy->upload) return value.present_bytes({part.left.offset, most});
  // The job that holds the memory may itself be waiting for a later upload of this client.
  return value.has_memory() ? most : 0;
}

/// Takes one piece from the next client that has one ready, if any has.
StatusOr<bool> DirectTransfers::take_turn(Route& route) {
  auto line = route.lines.upper_bound(route.last_client);
  for (std::size_t asked = 0; asked < route.lines.size(); ++asked, ++line) {
    if (line == route.lines.end()) line = route.lines.begin();
    std::list<Part>& parts = line->second;
    const auto part =
        std::ranges::find_if(parts, [&](const Part& each) { return ready_bytes(route, each) > 0; });
    if (part == parts.end()) continue;

    Copy& copy = *part->copy;
    const ByteRange range{part->left.offset, ready_bytes(route, *part)};
    route.last_client = line->first;
    part->left = {range.end(), part->left.size_bytes - range.size_bytes};
    if (part->left.size_bytes == 0) parts.erase(part);
    if (parts.empty()) route.lines.erase(line);
    copy.status = copy.proceed();
    if (copy.status.ok()) RETURN_IF_ERROR(queue_piece(route, copy, range));
    return true;
  }
  return false;
}

Status DirectTransfers::queue_piece(Route& route, Copy& copy, ByteRange range) {
  copy.unqueued_bytes -= range.size_bytes;
  std::vector<ByteRange> ranges = copy.upload ? copy.value->claim(range) : std::vector{range};
  if (ranges.empty()) return OkStatus();
  // It is listed first, so that `abort` waits for the device if a call below fails.
  Piece& piece = route.pieces.emplace_back(Piece{&copy, std::move(ranges)});
  ++copy.queued_pieces;
  for (const ByteRange& bytes : piece.ranges) {
    std::byte* to = &copy.memory.bytes[bytes.offset - copy.offset];
    std::byte* from = copy.value->address(bytes.offset);
    if (copy.upload) std::swap(to, from);
    RETURN_IF_ERROR(route.device.copy(route.stream, to, from, bytes.size_bytes));
  }
  ASSIGN_OR_RETURN(piece.event, route.device.record(route.stream));
  return OkStatus();
}

bool DirectTransfers::is_over(std::list<Copy>::const_iterator copy) const {
  if (copy->queued_pieces > 0) return false;
  if (!copy->status.ok()) return true;
  // The answer to a client's last upload to a value speaks for the earlier ones, on any device.
  const auto precedes = [&](const Copy& other) {
    return other.upload && other.client == copy->client && other.value == copy->value;
  };
  return copy->unqueued_bytes == 0 &&
         !(copy->upload && std::any_of(copies_.begin(), copy, precedes));
}

bool DirectTransfers::answer() {
  const std::size_t before = copies_.size();
  for (auto copy = copies_.begin(); copy != copies_.end();) {
    copy->status.Update(copy->value->failure());
    if (!is_over(copy)) {
      ++copy;
      continue;
    }
    if (copy->unqueued_bytes > 0) withdraw(*copy);
    copy->done(copy->status);
    copy = copies_.erase(copy);
  }
  return copies_.size() < before;
}

void DirectTransfers::withdraw(const Copy& copy) {
  for (Route& route : routes_) {
    const auto line = route.lines.find(copy.client);
    if (line == route.lines.end()) continue;
    line->second.remove_if([&](const Part& part) { return part.copy == &copy; });
    if (line->second.empty()) route.lines.erase(line);
  }
}

void DirectTransfers::abort(const Status& status) {
  for (Route& route : routes_) {
    // An answer tells the client that its memory is its own again, and events may no longer work.
    if (!route.pieces.empty()) route.device.drain();
    route.pieces.clear();
    route.lines.clear();
  }
  for (Copy& copy : std::exchange(copies_, {})) {
    if (copy.upload) copy.value->fail(status);
    copy.status.Update(status);
    copy.done(copy.status);
  }
}

bool DirectTransfers::will_write(const Value& value) const {
  return std::ranges::any_of(
      copies_, [&](const Copy& copy) { return copy.upload && copy.value.get() == &value; });
}

bool DirectTransfers::has_queued_pieces() const {
  return std::ranges::any_of(routes_, [](const Route& route) { return !route.pieces.empty(); });
}

std::size_t DirectTransfers::queued_pieces(std::size_t device) const {
  return routes_[2 * device].pieces.size() + routes_[2 * device + 1].pieces.size();
}

}  // namespace telemat
