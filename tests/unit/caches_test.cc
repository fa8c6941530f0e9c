#include <gtest/gtest.h>

#include <atomic>
#include <fstream>
#include <latch>

#include "server/device/background_cache.h"
#include "server/device/disk_cache.h"
#include "server/store/leases.h"

namespace telemat {
namespace {

namespace fs = std::filesystem;

TEST(Workers, TenantsTakeTurns) {
  std::string order;
  std::latch started(1);
  std::latch posted(1);
  std::latch finished(5);
  Workers workers(1);
  workers.post({"a"}, [&] {
    started.count_down();
    posted.wait();
  });
  started.wait();
  for (const char* tenant : {"a", "a", "a", "b", "b"}) {
    workers.post({tenant}, [&, tenant] {
      order += tenant;
      finished.count_down();
    });
  }
  posted.count_down();
  finished.wait();
  EXPECT_EQ(order, "babaa");
}

TEST(Workers, OneConnectionLeavesAThreadForTheOthers) {
  std::atomic<int> started = 0;
  std::latch other_ran(1);
  Workers workers(2);
  for (int i = 0; i < 3; ++i) {
    workers.post({"a", "flood"}, [&] {
      ++started;
      other_ran.wait();
    });
  }
  std::promise<int> seen;
  workers.post({"a", "other"}, [&] {
    seen.set_value(started);
    other_ran.count_down();
  });
  EXPECT_LE(seen.get_future().get(), 1);
}

TEST(BackgroundCache, AFloodPushesOutOnlyItsOwnKeys) {
  BackgroundCache<int> cache(1, 4);
  int made = 0;
  const auto get = [&](const std::string& key, const char* connection) {
    const auto task = [&]() -> StatusOr<int> { return ++made; };
    return cache.get(key, {"a", connection}, [&] { return task; }).get().value_or(-1);
  };
  EXPECT_EQ(get("mine", "other"), 1);
  for (int i = 0; i < 20; ++i) get(std::to_string(i), "flood");
  EXPECT_EQ(get("mine", "other"), 1);
  EXPECT_EQ(get("0", "flood"), 22);
}

TEST(BackgroundCache, KeepsTheMostRecentResultsAndNoFailure) {
  BackgroundCache<int> cache(1, 2);
  int made = 0;
  const auto get = [&](const std::string& key) {
    const auto task = [&]() -> StatusOr<int> {
      ++made;
      return key == "bad" ? StatusOr<int>(absl::InternalError("")) : made;
    };
    return cache.get(key, {}, [&] { return task; }).get().value_or(-1);
  };
  EXPECT_EQ(get("a"), 1);
  EXPECT_EQ(get("b"), 2);
  EXPECT_EQ(get("a"), 1);
  EXPECT_EQ(get("c"), 3);
  EXPECT_EQ(get("a"), 1);
  EXPECT_EQ(get("b"), 4);
  EXPECT_EQ(get("bad") + get("bad"), -2);
  EXPECT_EQ(made, 6);
}

class DiskCacheTest : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  fs::path folder_ = fs::temp_directory_path() / random_id();
  DiskCache cache_{folder_, 3};
};

TEST_F(DiskCacheTest, ADamagedFileIsAMiss) {
  EXPECT_EQ(cache_.load("key"), std::nullopt);
  cache_.store("key", "content");
  EXPECT_EQ(cache_.load("key"), "content");
  const fs::path file = fs::directory_iterator(folder_)->path();
  fs::resize_file(file, fs::file_size(file) - 1);
  EXPECT_EQ(cache_.load("key"), std::nullopt);
}

TEST_F(DiskCacheTest, StaysWithinItsLimitAndLeavesOtherFilesAlone) {
  fs::create_directories(folder_);
  std::ofstream(folder_ / "notes.txt") << "mine";
  for (int i = 0; i < 10; ++i) cache_.store(std::to_string(i), "content");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 4);
  EXPECT_TRUE(fs::exists(folder_ / "notes.txt"));
}

}  // namespace
}  // namespace telemat
