// Durable tensors under many threads and at a stop, and the parts of their format.
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>

#include "server/device/cpu/cpu_device.h"
#include "server/store/checksum.h"
#include "server/store/tensor_file.h"
#include "tests/support/engine_calls.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

class DurableEngine : public ::testing::Test {
 protected:
  static constexpr std::int64_t kRows = 640;  ///< With kColumns, several blocks.
  static constexpr std::int64_t kColumns = 512;

  void SetUp() override { reopen(); }
  void TearDown() override {
    engine_.reset();
    std::filesystem::remove_all(folder_);
  }

  void reopen() {
    engine_.reset();
    EngineOptions options;
    options.limits.pinned_memory = std::size_t{8} << 20;
    options.data_dir = folder_;
    engine_ = must(Engine::open(open_cpu_devices(2, 1 << 27), std::move(options)));
  }

  /// Fills each of `names` with `number`.
  std::future<StatusOr<JobResult>> fill(const std::vector<std::string>& names,
                                        std::int64_t number) {
    Program program =
        one_node(ElementwiseOp::kAdd, {tensor_of(std::vector(kRows, number), {kRows, 1}),
                                       tensor_of(std::vector<std::int64_t>(kColumns), {kColumns})});
    program.outputs.clear();
    for (const std::string& name : names) {
      program.outputs.push_back({2, NameWrite{name, {}, true}, number % 2 == 0});
    }
    return start_job(*engine_, std::move(program));
  }

  /// The sum of each of `names`, in one snapshot.
  std::future<StatusOr<JobResult>> start_sums(const std::vector<std::string>& names) {
    Program program;
    for (std::size_t i = 0; i < names.size(); ++i) {
      program.inputs.emplace_back(TensorRef{NamedId{names[i]}});
      program.nodes.push_back({Reduction{}, {i}});
      program.outputs.push_back({names.size() + i, Reply{}});
    }
    return start_job(*engine_, std::move(program));
  }

  /// What all of `names` are filled with.
  std::int64_t number_in(const std::vector<std::string>& names) {
    const JobResult sums = must(start_sums(names).get());
    const std::int64_t number =
        values_of<std::int64_t>(sums.items[0].tensor.bytes)[0] / (kRows * kColumns);
    for (const JobResult::Item& sum : sums.items) {
      EXPECT_EQ(values_of<std::int64_t>(sum.tensor.bytes)[0], number * kRows * kColumns);
    }
    return number;
  }

  std::size_t tensor_files() const {
    return std::ranges::count_if(
        std::filesystem::directory_iterator(folder_),
        [](const auto& file) { return !file.path().filename().string().starts_with("telemat"); });
  }

  const std::filesystem::path folder_ =
      std::filesystem::path(::testing::TempDir()) / absl::StrCat("telemat-durable-", getpid());
  std::unique_ptr<Engine> engine_;
};

TEST_F(DurableEngine, WritersReadersAndDeletersAtOnce) {
  must(fill({"a", "b"}, 0).get());
  for (int round = 0; round < 3; ++round) {
    reopen();
    std::atomic<std::int64_t> next = 1;
    const auto thrice = [](auto work) {
      return std::jthread([work] {
        for (int i = 0; i < 3; ++i) work();
      });
    };
    {
      const std::jthread reader = thrice([&] { number_in({"a", "b"}); });
      const std::jthread forwards = thrice([&] { must(fill({"a", "b"}, next++).get()); });
      const std::jthread backwards = thrice([&] { must(fill({"b", "a"}, next++).get()); });
      const std::jthread deleter = thrice([&] {
        must(fill({"c"}, 1).get());
        must(erase_tensor(*engine_, kTenant, {NamedId{"c"}}));
      });
    }
    const std::int64_t last = number_in({"a", "b"});
    EXPECT_TRUE(eventually([&] { return tensor_files() == 2; }));
    reopen();
    EXPECT_EQ(number_in({"a", "b"}), last);
  }
  for (const char* name : {"a", "b"}) must(erase_tensor(*engine_, kTenant, {NamedId{name}}));
  const ServerStatus status = engine_->status();
  EXPECT_EQ(status.tenants.at(0).disk_used_bytes, 0);
  for (const DeviceStatus& device : status.devices) {
    EXPECT_EQ(device.memory_used_bytes + device.pinned_used_bytes, 0);
  }
}

TEST_F(DurableEngine, AtAStopEachAnswerSaysWhatIsOnTheDisk) {
  constexpr std::size_t kJobs = 6;
  std::vector<std::future<StatusOr<JobResult>>> jobs;
  jobs.reserve(kJobs);
  const auto names_of = [](std::size_t job) {
    return std::vector{absl::StrCat("a", job), absl::StrCat("b", job)};
  };
  for (std::size_t job = 0; job < kJobs; ++job) {
    jobs.push_back(fill(names_of(job), static_cast<std::int64_t>(job)));
  }
  jobs[0].wait();
  engine_.reset();
  const std::size_t files = tensor_files();
  reopen();
  std::size_t written = 0;
  for (std::size_t job = 0; job < kJobs; ++job) {
    if (const StatusOr<JobResult> result = jobs[job].get(); result.ok()) {
      written += 2;
      EXPECT_EQ(number_in(names_of(job)), job);
    } else {
      EXPECT_EQ(reason_in(result), "STOPPING");
    }
  }
  EXPECT_GE(written, 2);
  EXPECT_EQ(files, written);
  EXPECT_EQ(engine_->status().named_tensors, written);
}

TEST_F(DurableEngine, AStopAnswersAJobThatWaitsForALoad) {
  must(fill({"a", "b"}, 3).get());
  reopen();
  auto sums = start_sums({"a", "b"});
  reopen();
  const StatusOr<JobResult> result = sums.get();
  EXPECT_TRUE(result.ok() || has_reason(result.status(), reason::kStopping)) << result.status();
  EXPECT_EQ(number_in({"a", "b"}), 3);
}

TEST(TensorFile, NoFlippedBitChangesWhatAHeaderSays) {
  const FileHeader header{"team", "w \"é\"", 1234567, {DType::kBFloat16, {2, 1, 3}},
                          true,   0xabcdef01};
  std::string start = must(encode_header(header));
  const std::uint64_t size = start.size() + header.type.size_bytes();
  EXPECT_EQ(must(parse_header(start, size)), header);
  for (std::size_t bit = 0; bit < 8 * (start.rfind('}') + 3); ++bit) {
    const auto flip = [&] { start[bit / 8] = static_cast<char>(start[bit / 8] ^ (1 << bit % 8)); };
    flip();
    EXPECT_EQ(reason_in(parse_header(start, size)), "DAMAGED_FILE") << "bit " << bit;
    flip();
  }
}

TEST(TensorFile, ADeepHeaderIsRefusedAndALongTenantFits) {
  std::string deep(kLargestHeaderBytes, '[');
  const std::uint64_t length = deep.size() - sizeof length;
  std::memcpy(deep.data(), &length, sizeof length);
  EXPECT_EQ(reason_in(parse_header(deep, deep.size())), "DAMAGED_FILE");

  const FileHeader header{std::string(5000, 't'), "w", 1, {DType::kBool, {0}}};
  const std::string start = must(encode_header(header));
  EXPECT_EQ(must(parse_header(start, 2 * kHeaderAlignment)), header);
  EXPECT_EQ(reason_in(encode_header({"\xff", "w", 1})), "BAD_NAME");
}

TEST(TensorFile, BlocksInAnyOrderGiveTheChecksumOfTheWhole) {
  const std::string text = "123456789";
  const auto bytes = std::as_bytes(std::span{text});
  Checksum checksum;
  for (const auto& [offset, size] : {std::pair{6, 3}, {0, 2}, {2, 4}}) {
    EXPECT_LT(checksum.size_bytes(), text.size());
    checksum.add(offset, size, crc_of(bytes.subspan(offset, size)));
  }
  EXPECT_EQ(checksum.size_bytes(), text.size());
  EXPECT_EQ(checksum.crc(), 0xcbf43926);
}

}  // namespace
}  // namespace telemat::testing
