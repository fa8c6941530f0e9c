#include "server/engine/watchdog.h"

#include <condition_variable>
#include <mutex>

namespace telemat {
namespace {

constexpr int kWatchdogNaps = 8;

}  // namespace

Watchdog::Watchdog(Duration timeout, std::function<std::optional<std::uint64_t>()> task,
                   std::function<void()> alarm)
    : thread_([nap = timeout / kWatchdogNaps, task = std::move(task),
               alarm = std::move(alarm)](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any stopped;
        std::optional<std::uint64_t> last;
        for (int naps = 0; naps < kWatchdogNaps;) {
          if (stopped.wait_for(lock, stop, nap, [&] { return stop.stop_requested(); })) return;
          const std::optional<std::uint64_t> current = task();
          naps = current && current == last ? naps + 1 : 0;
          last = current;
        }
        alarm();
      }) {}

}  // namespace telemat
