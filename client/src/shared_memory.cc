#include "client/src/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>

namespace telemat::detail {
namespace {

constexpr std::size_t kMostRingSegments = 16;
constexpr std::size_t kSmallestPageBytes = 4096;
/// A server at its limit is not asked again for every transfer.
constexpr std::chrono::seconds kRefusalLifetime{5};

/// A memfd of any size can be made and mapped, and the process dies when the pages run out.
bool fits_this_host(std::size_t size_bytes) {
  struct sysinfo about{};
  return sysinfo(&about) != 0 || size_bytes / about.mem_unit <= about.totalram;
}

StatusOr<HostBlock> allocate_private(std::size_t size_bytes) {
  void* data = fits_this_host(size_bytes) ? mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                          : MAP_FAILED;
  if (data == MAP_FAILED) {
    return error(reason::kOutOfMemory, "this machine cannot allocate an array of ",
                 format_bytes(size_bytes));
  }
  return HostBlock{{static_cast<std::byte*>(data),
                    [size_bytes](std::byte* start) { munmap(start, size_bytes); }}};
}

}  // namespace

std::shared_ptr<SharedMemory> SharedMemory::create(std::size_t size_bytes) {
  if (!fits_this_host(size_bytes)) return nullptr;
  const int descriptor = memfd_create("telemat", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (descriptor < 0) return nullptr;
  void* data = MAP_FAILED;
  if (ftruncate(descriptor, static_cast<off_t>(size_bytes)) == 0 &&
      fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    data =
        mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor, 0);
  }
  if (data == MAP_FAILED) {
    close(descriptor);
    return nullptr;
  }
  // The pages are then this process's to pay for, and the server registers them quickly.
  for (std::size_t at = 0; at < size_bytes; at += kSmallestPageBytes) {
    static_cast<volatile char*>(data)[at] = 0;
  }
  return std::make_shared<SharedMemory>(descriptor,
                                        std::span{static_cast<std::byte*>(data), size_bytes});
}

SharedMemory::SharedMemory(int descriptor, std::span<std::byte> bytes)
    : descriptor_(descriptor), bytes_(bytes), creator_(getpid()) {}

SharedMemory::~SharedMemory() {
  // A child shares its parent's socket, and the region is the parent's.
  const bool in_child = getpid() != creator_;
  if (!in_child) detach();
  if (!in_child || inherited_) munmap(bytes_.data(), bytes_.size());
  close(descriptor_);
}

void SharedMemory::keep_from_children() {
  inherited_ = madvise(bytes_.data(), bytes_.size(), MADV_DONTFORK) != 0;
}

void SharedMemory::detach() {
  if (const auto link = link_.lock(); link != nullptr && region_) link->detach(*region_);
}

std::optional<std::uint64_t> SharedMemory::region_on(const std::shared_ptr<LocalLink>& link) {
  const std::scoped_lock lock(mutex_);
  if (link_.lock() == link && (region_ || Clock::now() - refused_at_ < kRefusalLifetime)) {
    return region_;
  }
  detach();
  link_ = link;
  region_ = link->attach(descriptor_, bytes_.size());
  if (!region_) refused_at_ = Clock::now();
  return region_;
}

StatusOr<HostBlock> SharedArrays::allocate(const std::shared_ptr<LocalLink>& link,
                                           std::size_t size_bytes) {
  if (size_bytes == 0) return HostBlock{};
  const auto memory = link != nullptr ? SharedMemory::create(size_bytes) : nullptr;
  if (memory == nullptr || !memory->region_on(link)) return allocate_private(size_bytes);
  const std::span<std::byte> bytes = memory->bytes();
  const std::scoped_lock lock(mutex_);
  // An array that has gone must not hide this one, which may lie where it did.
  std::erase_if(by_start_, [](const auto& entry) { return entry.second.expired(); });
  by_start_[bytes.data()] = memory;
  return HostBlock{{memory, bytes.data()}, true};
}

std::optional<RegionOffset> SharedArrays::locate(std::span<const std::byte> bytes,
                                                 const std::shared_ptr<LocalLink>& link) {
  std::unique_lock lock(mutex_);
  const auto after = by_start_.upper_bound(bytes.data());
  if (after == by_start_.begin()) return std::nullopt;
  const std::shared_ptr<SharedMemory> memory = std::prev(after)->second.lock();
  lock.unlock();
  if (memory == nullptr) return std::nullopt;
  const std::span<std::byte> array = memory->bytes();
  const std::uint64_t offset = reinterpret_cast<std::uintptr_t>(bytes.data()) -
                               reinterpret_cast<std::uintptr_t>(array.data());
  if (offset >= array.size() || bytes.size() > array.size() - offset) return std::nullopt;
  const std::optional<std::uint64_t> region = memory->region_on(link);
  if (!region) return std::nullopt;
  return RegionOffset{*region, offset};
}

Ring::Segments Ring::borrow(std::size_t most) {
  std::unique_lock lock(mutex_);
  // Half is left for whoever comes next.
  const std::size_t count = std::min(most, (kMostRingSegments - lent_ + 1) / 2);
  Segments segments;
  for (; segments.size() < count && !free_.empty(); free_.pop_back()) {
    segments.push_back(std::move(free_.back()));
  }
  lent_ += count;
  lock.unlock();
  while (segments.size() < count) {
    std::shared_ptr<SharedMemory> segment = SharedMemory::create(kSlots * kSlotBytes);
    if (segment == nullptr) break;
    segment->keep_from_children();
    segments.push_back(std::move(segment));
  }
  lock.lock();
  lent_ -= count - segments.size();
  return segments;
}

void Ring::give_back(Segments segments, bool spoiled) {
  const std::scoped_lock lock(mutex_);
  lent_ -= segments.size();
  if (!spoiled) free_.insert(free_.end(), segments.rbegin(), segments.rend());
}

}  // namespace telemat::detail
