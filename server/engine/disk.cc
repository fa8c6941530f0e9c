#include "server/engine/disk.h"

#include <algorithm>

namespace telemat {
namespace {

constexpr std::size_t kPinnedShareForDisk = 4;
constexpr std::size_t kMostDiskBlocks = 16;
constexpr std::size_t kMostOpenTensorFiles = 32;
constexpr unsigned kWriterThreads = 5;

/// One tenant gets all but one.
unsigned reader_threads() { return std::clamp(std::thread::hardware_concurrency(), 3U, 8U) + 1; }

std::size_t pinned_for_disk(const Limits& limits) {
  return limits.pinned_memory / kPinnedShareForDisk;
}

}  // namespace

Disk::Disk(EngineState& state, std::unique_ptr<DataFolder> folder)
    : state_(state),
      folder_(std::move(folder)),
      block_bytes_(std::min(kLargestChunkBytes, pinned_for_disk(state.limits) / 2)),
      most_blocks_(std::min(pinned_for_disk(state.limits) / block_bytes_, kMostDiskBlocks)),
      readers_(reader_threads()),
      writers_(kWriterThreads) {}

void Disk::run(Line line, const Tenant& tenant, std::function<Status()> work,
               std::function<void(const Status&)> then) {
  ++running_;
  Workers& workers = line == Line::kReads    ? readers_
                     : line == Line::kWrites ? writers_
                                             : committer_;
  workers.post({tenant}, [this, work = std::move(work), then = std::move(then)]() mutable {
    const Status status = std::exchange(work, nullptr)();
    const Loop::Turn turn(state_.loop);
    std::exchange(then, nullptr)(status);
    --running_;
    stir();
  });
}

void Disk::remove_retired(const Tenant& tenant, StoredFile& file, std::function<void()> then) {
  file.retired = true;
  if (file.loads > 0) return then();
  const auto remove = [this, id = file.id] {
    folder_->discard(id, kRetiredEnding);
    return OkStatus();
  };
  run(Line::kWrites, tenant, remove, [then = std::move(then)](const Status&) { then(); });
}

void Disk::end_load(StoredFile& file) {
  --file.loads;
  if (file.retired) remove_retired(file.header.tenant, file, [] {});
}

ByteRange Disk::block_at(const Value& value, std::uint64_t offset) const {
  return {offset, std::min(block_bytes_, value.extent_at(offset).bytes.end() - offset)};
}

Ration Disk::open_files() const { return {kMostOpenTensorFiles, state_.limits.several_tenants}; }

}  // namespace telemat
