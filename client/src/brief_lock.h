#pragma once

#include <mutex>

namespace telemat::detail {

/// For a mutex that is held for a microsecond or so, where going to sleep would cost far more than
/// trying again for a while.
inline void lock_briefly(std::unique_lock<std::mutex>& lock) {
  constexpr int kTries = 64;
  constexpr int kPausesBetween = 8;
  for (int i = 0; i < kTries; ++i) {
    if (lock.try_lock()) return;
    for (int pause = 0; pause < kPausesBetween; ++pause) {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
    }
  }
  lock.lock();
}

[[nodiscard]] inline std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  lock_briefly(lock);
  return lock;
}

}  // namespace telemat::detail
