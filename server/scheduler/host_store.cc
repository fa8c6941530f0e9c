#include "server/scheduler/host_store.h"

#include <atomic>
#include <cstring>
#include <thread>

namespace telemat {
namespace {

class HostCopyEvent final : public Event {
 public:
  enum class Stage : std::uint8_t { kQueued, kCopying, kOver };

  explicit HostCopyEvent(std::shared_ptr<HostCopy> copy) : copy_(std::move(copy)) {}
  HostCopyEvent(const HostCopyEvent&) = delete;
  HostCopyEvent& operator=(const HostCopyEvent&) = delete;
  ~HostCopyEvent() override {
    Stage queued = Stage::kQueued;
    stage->compare_exchange_strong(queued, Stage::kOver);
    while (*stage != Stage::kOver) std::this_thread::yield();
  }

  StatusOr<bool> reached() override { return *stage == Stage::kOver; }
  double seconds_since(const Event& /*earlier*/) const override { return 0; }

  const std::shared_ptr<std::atomic<Stage>> stage =
      std::make_shared<std::atomic<Stage>>(Stage::kQueued);

 private:
  std::shared_ptr<HostCopy> copy_;
};

}  // namespace

std::shared_ptr<HostCopy> HostStore::allocate(std::size_t size_bytes) {
  std::optional<Reservation> reservation = budget_.reserve(size_bytes);
  if (!reservation) return nullptr;
  // Its pages are first touched by the copies.
  Block block(static_cast<std::byte*>(std::malloc(size_bytes)));
  if (block == nullptr) return nullptr;
  return std::make_shared<HostCopy>(*this, std::move(block), *std::move(reservation));
}

void HostStore::free_discarded() {
  if (discarded_.empty()) return;
  delegate_([blocks = std::make_shared<std::vector<Block>>(std::exchange(discarded_, {}))] {
    blocks->clear();
  });
}

std::unique_ptr<Event> HostCopy::copy(std::byte* to, const std::byte* from,
                                      std::size_t size_bytes) {
  using Stage = HostCopyEvent::Stage;
  auto event = std::make_unique<HostCopyEvent>(shared_from_this());
  store_.delegate_([to, from, size_bytes, stage = event->stage] {
    Stage queued = Stage::kQueued;
    if (!stage->compare_exchange_strong(queued, Stage::kCopying)) return;
    std::memcpy(to, from, size_bytes);
    *stage = Stage::kOver;
  });
  return event;
}

}  // namespace telemat
