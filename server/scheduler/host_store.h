// The pageable host memory that holds spilled tensors.
#pragma once

#include <cstdlib>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "server/scheduler/budget.h"

namespace telemat {

class HostCopy;

/// Keeps host copies within a bound, and hands on all slow work on them: copying, with its page
/// faults, and freeing. It must outlive them.
class HostStore {
 public:
  /// Runs work soon, on any thread. It may drop work that has not begun when the scheduler goes.
  using Delegate = std::function<void(std::function<void()>)>;

  explicit HostStore(std::size_t capacity_bytes) : budget_(capacity_bytes) {}

  void delegate_to(Delegate delegate) { delegate_ = std::move(delegate); }

  bool enabled() const { return budget_.capacity_bytes() > 0; }
  const Budget& budget() const { return budget_; }

  /// With unspecified contents. Null if the bound or the host refuses.
  std::shared_ptr<HostCopy> allocate(std::size_t size_bytes);
  /// Hands on the memory of the copies that have gone.
  void free_discarded();

 private:
  friend class HostCopy;
  struct Free {
    void operator()(std::byte* block) const { std::free(block); }
  };
  using Block = std::unique_ptr<std::byte, Free>;

  Budget budget_;
  Delegate delegate_ = [](const std::function<void()>& work) { work(); };
  std::vector<Block> discarded_;
};

/// One tensor's bytes. An event from it keeps it alive, and is reached when that copy is over.
/// Dropping the event calls the copy off or waits for it, so the other memory is then free to go.
class HostCopy : public std::enable_shared_from_this<HostCopy> {
 public:
  HostCopy(HostStore& store, HostStore::Block block, Reservation reservation)
      : store_(store), block_(std::move(block)), reservation_(std::move(reservation)) {}
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;
  ~HostCopy() { store_.discarded_.push_back(std::move(block_)); }

  std::unique_ptr<Event> read(std::uint64_t offset, std::span<std::byte> to) {
    return copy(to.data(), block_.get() + offset, to.size());
  }
  std::unique_ptr<Event> write(std::uint64_t offset, std::span<const std::byte> from) {
    return copy(block_.get() + offset, from.data(), from.size());
  }

 private:
  std::unique_ptr<Event> copy(std::byte* to, const std::byte* from, std::size_t size_bytes);

  HostStore& store_;
  HostStore::Block block_;
  Reservation reservation_;
};

}  // namespace telemat
