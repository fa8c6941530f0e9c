// Memory that this process shares with a server on its host.
#pragma once

#include <sys/types.h>

#include <map>
#include <span>
#include <vector>

#include "client/src/local_link.h"
#include "telemat/shared_array.h"

namespace telemat::detail {

/// A mapped, sealed memfd. It is detached when this goes, unless in a child of fork. Thread-safe.
class SharedMemory {
 public:
  /// Zeroed, with its pages present. Null if the system refuses.
  static std::shared_ptr<SharedMemory> create(std::size_t size_bytes);

  /// Takes the descriptor and the mapping over.
  SharedMemory(int descriptor, std::span<std::byte> bytes);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  std::span<std::byte> bytes() const { return bytes_; }

  /// Leaves the mapping out of the children of fork.
  void keep_from_children();

  /// Its region on `link`, to which it is attached if need be. Empty if the server refuses.
  std::optional<std::uint64_t> region_on(const std::shared_ptr<LocalLink>& link);

 private:
  void detach();

  const int descriptor_;
  const std::span<std::byte> bytes_;
  const pid_t creator_;
  bool inherited_ = true;
  std::mutex mutex_;
  std::weak_ptr<LocalLink> link_;
  std::optional<std::uint64_t> region_;
  Time refused_at_;
};

/// Where some bytes are, in the server's terms.
struct RegionOffset {
  std::uint64_t region = 0;
  std::uint64_t offset = 0;
};

/// The arrays that one client has allocated. They may outlive this. Thread-safe.
class SharedArrays {
 public:
  /// The memory is ordinary if `link` is null, or its server will not take it.
  StatusOr<HostBlock> allocate(const std::shared_ptr<LocalLink>& link, std::size_t size_bytes);

  /// Empty unless the bytes lie within one array, which `link`'s server has or now takes.
  std::optional<RegionOffset> locate(std::span<const std::byte> bytes,
                                     const std::shared_ptr<LocalLink>& link);

 private:
  std::mutex mutex_;
  std::map<const std::byte*, std::weak_ptr<SharedMemory>> by_start_;
};

/// The memory that ordinary arrays are copied through. It comes in segments, each made on first use
/// and lent to one thread at a time. Thread-safe.
class Ring {
 public:
  static constexpr std::size_t kSlotBytes = std::size_t{2} << 20;
  /// The server copies one slot while a thread copies the other.
  static constexpr std::size_t kSlots = 2;

  using Segments = std::vector<std::shared_ptr<SharedMemory>>;

  /// Up to `most` segments. It never waits for any, so that no transfer depends on another.
  Segments borrow(std::size_t most);
  /// With `spoiled`, a server may yet touch the segments, so they are not used again.
  void give_back(Segments segments, bool spoiled);

 private:
  std::mutex mutex_;
  Segments free_;
  std::size_t lent_ = 0;
};

}  // namespace telemat::detail
