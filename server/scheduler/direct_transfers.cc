#include "server/scheduler/direct_transfers.h"

#include <algorithm>

#include "server/device/pinning.h"

namespace telemat {

void DirectTransfers::add_device(Device& device, std::size_t piece_bytes) {
  for (const Stream stream : {Stream::kDownload, Stream::kUpload}) {
    routes_.push_back({device, stream, piece_bytes});
  }
}

DirectTransfers::ValueKey DirectTransfers::key_of(const Copy& copy) {
  return {copy.value.get(), copy.upload, copy.client, copy.number};
}

DirectTransfers::ParkedKey DirectTransfers::key_of(const Part& part) {
  return {part.copy->value.get(), part.left.offset, part.copy->number};
}

void DirectTransfers::line_up(Part& part) {
  part.route->lines.emplace(std::pair{part.copy->client, part.copy->number}, &part);
}

void DirectTransfers::add(DirectTransfer transfer) {
  const ByteRange range{transfer.offset, transfer.memory.bytes.size()};
  const std::pair key{transfer.client, ++arrivals_};
  Copy& copy =
      copies_.emplace(key, Copy{std::move(transfer), arrivals_, range.size_bytes}).first->second;
  Value& value = *copy.value;
  for (const auto& [device, bytes] : value.extents()) {
    const std::uint64_t start = std::max(range.offset, bytes.offset);
    const std::uint64_t end = std::min(range.end(), bytes.end());
    if (start >= end) continue;
    copy.parts.push_back(
        {&copy, &routes_[2 * device + (copy.upload ? 1 : 0)], {start, end - start}});
  }
  for (Part& part : copy.parts) line_up(part);
  by_value_.emplace(key_of(copy), &copy);
  review(copy);
  if (!value.whole()) value.watch([this, &value](ByteRange bytes) { changed(value, bytes); });
}

void DirectTransfers::cancel(std::uint64_t client, std::optional<std::uint64_t> tag,
                             const Status& status) {
  const auto end = copies_.upper_bound({client, UINT64_MAX});
  for (auto next = copies_.lower_bound({client, 0}); next != end; ++next) {
    Copy& copy = next->second;
    if (tag.value_or(copy.tag) != copy.tag) continue;
    copy.status.Update(status);
    review(copy);
  }
}

void DirectTransfers::changed(const Value& value, ByteRange range) {
  if (!value.failure().ok()) {
    for (auto next = by_value_.lower_bound({&value, false, 0, 0});
         next != by_value_.end() && next->second->value.get() == &value; ++next) {
      review(*next->second);
    }
    return;
  }
  const auto end = parked_.lower_bound({&value, range.end(), 0});
  for (auto next = parked_.lower_bound({&value, range.offset, 0}); next != end;
       next = parked_.erase(next)) {
    line_up(*next->second);
  }
}

Status DirectTransfers::retire() {
  for (Route& route : routes_) {
    for (; !route.pieces.empty(); route.pieces.pop_front()) {
      const auto& [copy, ranges, from_host, use, event] = route.pieces.front();
      ASSIGN_OR_RETURN(const bool reached, event->reached());
      if (!reached) break;
      route.stall = {};
      if (--copy->queued_pieces == 0) review(*copy);
      if (!copy->upload) continue;
      for (const ByteRange& range : ranges) copy->value->land(range);
    }
  }
  return OkStatus();
}

Status DirectTransfers::queue() {
  for (Route& route : routes_) {
    while (!route.lines.empty() && route.pieces.size() < kQueuedPieces) {
      RETURN_IF_ERROR(take_turn(route));
    }
  }
  return OkStatus();
}

/// The size of the part's next piece, or 0 if it must wait.
std::uint64_t DirectTransfers::ready_bytes(const Part& part) {
  const Value& value = *part.copy->value;
  if (!part.copy->status.ok() || !value.failure().ok()) return 0;
  const std::uint64_t most = std::min<std::uint64_t>(part.left.size_bytes, part.route->piece_bytes);
  if (!part.copy->upload) return value.present_bytes({part.left.offset, most});
  // The job that holds the memory may itself be waiting for a later upload of this client.
  return value.has_memory() ? most : 0;
}

/// Takes a piece of the next client's first part, or parks that part if it must wait.
Status DirectTransfers::take_turn(Route& route) {
  auto next = route.lines.upper_bound({route.last_client, UINT64_MAX});
  if (next == route.lines.end()) next = route.lines.begin();
  Part& part = *next->second;
  Copy& copy = *part.copy;
  const ByteRange range{part.left.offset, ready_bytes(part)};
  if (range.size_bytes == 0) {
    route.lines.erase(next);
    parked_.emplace(key_of(part), &part);
    return OkStatus();
  }
  route.last_client = copy.client;
  part.left = {range.end(), part.left.size_bytes - range.size_bytes};
  if (part.left.size_bytes == 0) route.lines.erase(next);
  copy.status = copy.proceed();
  if (copy.status.ok()) RETURN_IF_ERROR(queue_piece(route, copy, range));
  if (copy.queued_pieces == 0) review(copy);
  return OkStatus();
}

Status DirectTransfers::queue_piece(Route& route, Copy& copy, ByteRange range) {
  copy.unqueued_bytes -= range.size_bytes;
  std::vector<ByteRange> ranges = copy.upload ? copy.value->claim(range) : std::vector{range};
  if (ranges.empty()) return OkStatus();
  // It is listed first, so that `abort` holds its answer back if a call below fails.
  Piece& piece = route.pieces.emplace_back(Piece{&copy, std::move(ranges)});
  ++copy.queued_pieces;
  // Only a download gets here with a spilled value, since all its bytes are claimed.
  if (HostCopy* host = copy.value->host_copy()) {
    piece.from_host = true;
    piece.event = host->read(
        range.offset, copy.memory.bytes.subspan(range.offset - copy.offset, range.size_bytes));
    return OkStatus();
  }
  piece.use = Value::Use(*copy.value);
  for (const ByteRange& bytes : piece.ranges) {
    std::byte* on_device = copy.value->address(bytes.offset);
    auto left = copy.memory.bytes.subspan(bytes.offset - copy.offset, bytes.size_bytes);
    while (!left.empty()) {
      const std::size_t size = first_pinned_piece(left).size();
      RETURN_IF_ERROR(copy.upload ? route.device.copy(route.stream, on_device, left.data(), size)
                                  : route.device.copy(route.stream, left.data(), on_device, size));
      on_device += size;
      left = left.subspan(size);
    }
  }
  ASSIGN_OR_RETURN(piece.event, route.device.record(route.stream));
  return OkStatus();
}

bool DirectTransfers::is_over(const Copy& copy) const {
  if (copy.queued_pieces > 0) return false;
  if (!copy.status.ok()) return true;
  if (copy.unqueued_bytes > 0) return false;
  // The answer to a client's last upload to a value speaks for the earlier ones, on any device.
  return !copy.upload ||
         by_value_.lower_bound({copy.value.get(), true, copy.client, 0})->second == &copy;
}

bool DirectTransfers::answer() {
  const std::size_t before = copies_.size();
  while (!to_review_.empty()) {
    Copy& copy = *to_review_.extract(to_review_.begin()).mapped();
    copy.status.Update(copy.value->failure());
    if (!is_over(copy)) continue;
    copy.done(copy.status);
    remove(copy);
  }
  return copies_.size() < before;
}

void DirectTransfers::remove(const Copy& copy) {
  const std::pair key{copy.client, copy.number};
  for (const Part& part : copy.parts) {
    if (part.left.size_bytes > 0 && part.route->lines.erase(key) == 0) parked_.erase(key_of(part));
  }
  // The client's next upload to the value may have been waiting to be answered after this one.
  const auto next = by_value_.erase(by_value_.find(key_of(copy)));
  if (copy.upload && next != by_value_.end()) review(*next->second);
  to_review_.erase(copy.number);
  copies_.erase(key);
}

/// Returns whether the first piece that is left may yet be seen to finish.
bool DirectTransfers::forget_finished(Route& route) {
  for (; !route.pieces.empty(); route.pieces.pop_front()) {
    const Piece& piece = route.pieces.front();
    if (piece.event == nullptr) return false;
    const StatusOr<bool> reached = piece.event->reached();
    if (!reached.value_or(false)) return reached.ok();
    --piece.copy->queued_pieces;
  }
  return false;
}

bool DirectTransfers::abort(const Status& status) {
  bool moving = false;
  for (Route& route : routes_) {
    route.lines.clear();
    moving = forget_finished(route) || moving;
  }
  by_value_.clear();
  parked_.clear();
  to_review_.clear();
  for (auto next = copies_.begin(); next != copies_.end();) {
    Copy& copy = next->second;
    if (copy.upload) copy.value->fail(status);
    copy.status.Update(status);
    if (copy.queued_pieces > 0) {
      ++next;
      continue;
    }
    copy.done(copy.status);
    next = copies_.erase(next);
  }
  return moving;
}

void DirectTransfers::list_stalls(std::vector<Stall*>& stalls) {
  for (Route& route : routes_) {
    if (!route.pieces.empty() && !route.pieces.front().from_host) stalls.push_back(&route.stall);
  }
}

bool DirectTransfers::will_write(const Value& value) const {
  const auto first = by_value_.lower_bound({&value, true, 0, 0});
  return first != by_value_.end() && first->second->value.get() == &value;
}

bool DirectTransfers::has_queued_pieces() const {
  return std::ranges::any_of(routes_, [](const Route& route) { return !route.pieces.empty(); });
}

std::size_t DirectTransfers::queued_pieces(std::size_t device) const {
  return routes_[2 * device].pieces.size() + routes_[2 * device + 1].pieces.size();
}

}  // namespace telemat
