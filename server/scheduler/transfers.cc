#include "server/scheduler/transfers.h"

#include <algorithm>

namespace telemat {

Transfers::Transfers(Device& device, StagingPool uploads, StagingPool downloads)
    : device_(device), uploads_(std::move(uploads)), downloads_(std::move(downloads)) {}

void Transfers::stage(const Tenant& tenant, std::size_t size_bytes, Completion<Chunk> done) {
  requests_.push_back({tenant, nullptr, {0, size_bytes}, std::move(done)});
}

void Transfers::read(const Tenant& tenant, ValueRef value, ByteRange range,
                     Completion<Chunk> done) {
  requests_.push_back({tenant, std::move(value), range, std::move(done)});
}

void Transfers::write(ValueRef value, std::uint64_t offset, Chunk chunk) {
  std::vector<ByteRange> ranges = value->claim({offset, chunk->bytes().size()});
  if (ranges.empty()) return;
  Write& write = writes_.emplace_back(Write{std::move(value), std::move(chunk), std::move(ranges)});
  for (const ByteRange& range : write.ranges) {
    broken_.Update(device_.copy(Stream::kUpload, write.value->address(range.offset),
                                &write.chunk->bytes()[range.offset - offset], range.size_bytes));
  }
  StatusOr<std::unique_ptr<Event>> event = device_.record(Stream::kUpload);
  broken_.Update(event.status());
  if (event.ok()) write.event = *std::move(event);
}

void Transfers::fence(Fence done) {
  if (writes_.empty()) return done(OkStatus());
  writes_.back().fences.push_back(std::move(done));
}

Status Transfers::advance() {
  RETURN_IF_ERROR(broken_);
  RETURN_IF_ERROR(retire());
  return grant();
}

Status Transfers::retire() {
  for (; !writes_.empty(); writes_.pop_front()) {
    const Write& write = writes_.front();
    ASSIGN_OR_RETURN(const bool landed, write.event->reached());
    if (!landed) break;
    write_stall_ = {};
    for (const ByteRange& range : write.ranges) write.value->land(range);
    for (const auto& done : write.fences) done(OkStatus());
  }
  for (; !reads_.empty(); reads_.pop_front()) {
    Read& read = reads_.front();
    ASSIGN_OR_RETURN(const bool landed, read.event->reached());
    if (!landed) break;
    read_stall_ = {};
    read.request.done(std::move(read.chunk));
  }
  return OkStatus();
}

Status Transfers::grant() {
  // A tenant's requests in one direction keep their order, so small ones cannot starve a large one.
  std::vector<std::pair<Tenant, bool>> blocked;
  for (auto next = requests_.begin(); next != requests_.end();) {
    const bool upload = next->source == nullptr;
    const std::pair line{next->tenant, upload};
    const bool behind = std::ranges::count(blocked, line) != 0;
    Chunk chunk = behind
                      ? nullptr
                      : (upload ? uploads_ : downloads_).take(line.first, next->range.size_bytes);
    if (chunk == nullptr) {
      if (!behind) blocked.push_back(line);
      ++next;
      continue;
    }
    Request request = std::move(*next);
    next = requests_.erase(next);
    if (upload) {
      request.done(std::move(chunk));
      continue;
    }
    Read& read = reads_.emplace_back(Read{std::move(request), std::move(chunk)});
    Value& source = *read.request.source;
    const ByteRange range = read.request.range;
    if (HostCopy* host = source.host_copy()) {
      read.from_host = true;
      read.event = host->read(range.offset, read.chunk->bytes());
      continue;
    }
    read.use = Value::Use(source);
    RETURN_IF_ERROR(device_.copy(Stream::kDownload, read.chunk->bytes().data(),
                                 source.address(range.offset), range.size_bytes));
    ASSIGN_OR_RETURN(read.event, device_.record(Stream::kDownload));
  }
  return OkStatus();
}

Pace Transfers::pace() const {
  const auto awaited = [](const Write& write) {
    return !write.fences.empty() || write.value->wanted();
  };
  if (!reads_.empty() || std::ranges::any_of(writes_, awaited)) return Pace::kWorking;
  return writes_.empty() ? Pace::kIdle : Pace::kCopying;
}

void Transfers::list_stalls(std::vector<Stall*>& stalls) {
  if (!writes_.empty()) stalls.push_back(&write_stall_);
  if (!reads_.empty() && !reads_.front().from_host) stalls.push_back(&read_stall_);
}

void Transfers::abort(const Status& status) {
  for (const Request& request : std::exchange(requests_, {})) request.done(status);
  for (Write& write : writes_) {
    write.value->fail(status);
    for (const auto& done : std::exchange(write.fences, {})) done(status);
  }
  for (Read& read : reads_) {
    if (read.request.done) std::exchange(read.request.done, nullptr)(status);
  }
}

}  // namespace telemat
