// The engine's one lock, its clock, and the thread that polls the devices.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/clock.h"
#include "core/request.h"
#include "server/device/workers.h"
#include "server/scheduler/fleet.h"

namespace telemat {

/// Wakes the polling thread, and takes objects that may only be destroyed under the engine's
/// lock. Any thread may use it, in any context.
class Mailbox {
 public:
  void wake();
  void discard(std::shared_ptr<void> object);
  std::vector<std::shared_ptr<void>> take();
  /// Whether it was woken, since the last wait, before `timeout` passed.
  bool wait(Duration timeout);
  /// Spins until there is mail, which it leaves there, or until `end`.
  void watch(Time end) const;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> woken_ = false;
  std::atomic<bool> has_discarded_ = false;
  std::vector<std::shared_ptr<void>> discarded_;
};

/// Owns a part of the engine's state on behalf of a caller. Any thread may drop it, but it must
/// not outlive the engine.
template <class T>
class Guarded {
 public:
  Guarded(std::unique_ptr<T> object, Mailbox& mailbox)
      : object_(std::move(object)), mailbox_(&mailbox) {}
  Guarded(Guarded&&) noexcept = default;
  Guarded& operator=(Guarded other) noexcept {
    std::swap(object_, other.object_);
    std::swap(mailbox_, other.mailbox_);
    return *this;
  }
  ~Guarded() {
    if (object_ != nullptr) mailbox_->discard(std::move(object_));
  }

  const T& operator*() const { return *object_; }
  const T* operator->() const { return object_.get(); }

  /// Only under the engine's lock.
  std::unique_ptr<T> unwrap() && { return std::move(object_); }

 private:
  std::unique_ptr<T> object_;
  Mailbox* mailbox_;
};

class Loop {
 public:
  struct Outlook {
    Pace pace = Pace::kIdle;
    bool timers = false;   ///< Something may expire.
    bool copying = false;  ///< Copies are queued, and so more may be waiting for them.
  };

  /// Holds the lock. When it ends, it advances the engine on this very thread, so that a request
  /// reaches its launch with no hand-over, and then unlocks and runs the completions that are due.
  class Turn {
   public:
    enum class Kind : std::uint8_t {
      kPlain,
      kPolling,
      /// It leaves the advance to a thread that is waiting for the lock, so that batches grow.
      kFeeding,
    };

    explicit Turn(Loop& loop, Kind kind = Kind::kPlain);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Loop& loop_;
    Kind kind_;
    std::unique_lock<std::mutex> lock_;
  };

  /// `advance` is called under the lock at the end of every turn, or of one that follows at once.
  void start(std::function<Outlook()> advance);
  void stop();

  /// The number of the turn that holds the lock, if one does. Any thread may ask, and never waits.
  std::optional<std::uint64_t> current_turn() const {
    const std::uint64_t edges = edges_.load(std::memory_order_relaxed);
    return edges % 2 == 1 ? std::optional(edges) : std::nullopt;
  }

  /// When this turn began.
  Time now() const { return now_; }

  /// Within a turn: calls `done` once the lock is released.
  template <class T>
  void complete(Completion<T> done, std::type_identity_t<StatusOr<T>> result) {
    due_.push_back([done = std::move(done), result = std::make_shared<StatusOr<T>>(
                                                std::move(result))] { done(std::move(*result)); });
  }

  /// Within a turn: calls `work` once the lock is released, and before the completions.
  void defer(std::function<void()> work) { due_.insert(due_.begin(), std::move(work)); }

  /// The same for long work, which goes to a helper thread if there are cores for one.
  void offload(std::function<void()> work);

  template <class T>
  Guarded<T> guard(std::unique_ptr<T> object) {
    return {std::move(object), mailbox_};
  }

 private:
  std::unique_lock<std::mutex> acquire();
  void poll(const std::stop_token& stop);
  /// The lock makes an atomic addition needless.
  void count_edge() {
    edges_.store(edges_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  std::mutex mutex_;
  std::atomic<int> contenders_ = 0;  ///< Threads that are waiting for the lock.
  Mailbox mailbox_;
  std::function<Outlook()> advance_;
  int skipped_ = 0;  ///< Turns since the last that advanced.
  Time now_;
  std::atomic<std::uint64_t> edges_ = 0;  ///< The beginnings and ends of turns.
  std::vector<std::function<void()>> due_;
  Outlook polled_;  ///< What the polling thread last saw. Only it writes this.
  std::atomic<std::size_t> offloaded_ = 0;  ///< And not yet done.
  std::unique_ptr<Workers> helpers_;
  std::jthread poller_;
};

}  // namespace telemat
