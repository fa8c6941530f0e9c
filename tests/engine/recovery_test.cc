// The watchdog and the back-off. tests/e2e/test_recovery.py has whole servers.
#include <gtest/gtest.h>

#include <future>

#include "server/engine/watchdog.h"
#include "server/process/back_off.h"

namespace telemat::testing {
namespace {

TEST(Watchdog, GoesOffOnlyForATaskThatLasts) {
  constexpr std::uint64_t kIdleUntil = 30;
  constexpr std::uint64_t kBusyUntil = 60;
  std::uint64_t looks = 0;
  std::promise<std::uint64_t> alarm;
  const Watchdog watchdog(
      std::chrono::milliseconds{1},
      [&]() -> std::optional<std::uint64_t> {
        if (++looks < kIdleUntil) return std::nullopt;
        return std::min(looks, kBusyUntil);
      },
      [&] { alarm.set_value(looks); });
  EXPECT_EQ(alarm.get_future().get(), kBusyUntil + 8);
}

TEST(BackOff, DoublesUpToItsCapAndALongRunResetsIt) {
  using std::chrono::milliseconds;
  BackOff back_off;
  for (const int wanted : {0, 250, 500, 1000, 2000, 4000, 8000, 16000, 30000, 30000}) {
    EXPECT_EQ(back_off.after(std::chrono::seconds{59}), milliseconds{wanted});
  }
  EXPECT_EQ(back_off.after(std::chrono::seconds{60}), milliseconds{0});
  EXPECT_EQ(back_off.after({}), milliseconds{250});
}

}  // namespace
}  // namespace telemat::testing
