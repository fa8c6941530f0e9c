// Downloads that start before their job has ended, and copies to and from a client's own memory.
#include <array>
#include <cstring>
#include <numeric>

#include "tests/support/backends.h"
#include "tests/support/engine_calls.h"
#include "tests/support/programs.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kRowBytes = 8192;
constexpr std::size_t kTableBytes = 1536 * kRowBytes;
const TensorType kTable{DType::kInt64, {1536, 1024}};

template <class T>
using Outcome = std::future<StatusOr<T>>;

template <class T, class Call>
Outcome<T> begin_call(Call call) {
  const auto promise = std::make_shared<std::promise<StatusOr<T>>>();
  auto future = promise->get_future();
  call([promise](StatusOr<T> result) { promise->set_value(std::move(result)); });
  return future;
}

template <class T>
bool is_answered(const Outcome<T>& outcome) {
  return outcome.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
}

/// A table whose elements count up from `first`.
const std::vector<std::int64_t>& counting_from(std::size_t first) {
  static const auto kTables = [] {
    std::array<std::vector<std::int64_t>, 2> tables;
    for (std::size_t i = 0; i < tables.size(); ++i) {
      tables.at(i).resize(kTableBytes / sizeof(std::int64_t));
      std::iota(tables.at(i).begin(), tables.at(i).end(), i);
    }
    return tables;
  }();
  return kTables.at(first);
}

bool holds_count(std::span<const std::byte> bytes, std::size_t first, std::size_t offset = 0) {
  const auto expected = std::as_bytes(std::span(counting_from(first))).subspan(offset);
  return std::memcmp(bytes.data(), expected.data(), bytes.size()) == 0;
}

class Datapath : public BackendTest {
 protected:
  void start(Devices devices) override {
    engine_ = must(Engine::open(std::move(devices), {}));
    lease_ = must(engine_->tensors().open_lease(kTenant, std::chrono::minutes{10}));
    source_ = share(counting_from(0));
    target_ = share(std::vector<std::int64_t>(counting_from(0).size()));
  }

  void TearDown() override {
    if (engine_ == nullptr) return;
    EXPECT_EQ(source_.owner.use_count(), 1);
    EXPECT_EQ(target_.owner.use_count(), 1);
    must(engine_->tensors().close_lease(kTenant, lease_));
    EXPECT_TRUE(eventually([&] { return engine_->status().devices[0].memory_used_bytes == 0; }));
  }

  HostMemory share(std::vector<std::int64_t> numbers) {
    const auto owner = std::make_shared<std::pair<std::vector<std::int64_t>, Buffer>>();
    owner->first = std::move(numbers);
    const auto bytes = std::as_writable_bytes(std::span(owner->first));
    owner->second = must(engine_->pin(bytes));
    return {bytes, owner};
  }

  TensorRef ref(std::uint64_t id) const { return {LeasedId{lease_, id}}; }
  Upload open(std::uint64_t id, const TensorType& type = kTable) {
    return must(engine_->uploads().open(kTenant, {lease_, id}, type));
  }

  StatusOr<UploadProgress> put(const Upload& upload, std::uint64_t offset, ByteRange from) {
    return begin_call<UploadProgress>([&](const auto& done) {
             engine_->direct_copies().upload(
                 {1, ++tags_}, upload, offset,
                 {source_.bytes.subspan(from.offset, from.size_bytes), source_.owner}, done);
           })
        .get();
  }
  bool put(const Upload& upload, ByteRange range) {
    return must(put(upload, range.offset, range)).complete;
  }

  Outcome<TensorInfo> fetch(const TensorRef& from, ByteRange range, bool provisional = false) {
    return begin_call<TensorInfo>([&](const auto& done) {
      engine_->direct_copies().download({1, ++tags_}, kTenant, from, range.offset,
                                        {target_.bytes.first(range.size_bytes), target_.owner},
                                        provisional, done);
    });
  }

  /// Adds 1 to the table under id 1 and keeps that under id 2.
  Program increment() const {
    return one_node(ElementwiseOp::kAdd, {TensorRef{LeasedId{lease_, 1}, kTable}, Scalar(true)},
                    LeasedId{lease_, 2});
  }

  PinnedTensor pin_early(std::uint64_t id) {
    return must(begin_call<PinnedTensor>([&](const auto& done) {
                  engine_->tensors().pin_early(kTenant, ref(id), done);
                }).get());
  }
  Outcome<Chunk> read(const PinnedTensor& tensor, ByteRange range) {
    return begin_call<Chunk>(
        [&](const auto& done) { engine_->tensors().read(kTenant, ref(2), tensor, range, done); });
  }
  Outcome<std::monostate> confirm(const PinnedTensor& tensor) {
    return begin_call<std::monostate>(
        [&](const auto& done) { engine_->tensors().confirm(tensor, done); });
  }

  static constexpr ByteRange kAll{0, kTableBytes};
  static constexpr ByteRange kFirstRow{0, kRowBytes};
  static constexpr ByteRange kLastRow{kTableBytes - kRowBytes, kRowBytes};
  static constexpr ByteRange kAllButLastRow{0, kTableBytes - kRowBytes};

  std::unique_ptr<Engine> engine_;
  std::string lease_;
  HostMemory source_;
  HostMemory target_;
  std::uint64_t tags_ = 0;
};

TEST_P(Datapath, FirstRowsComeWhileTheOperandArrivesButCountOnlyAtTheEnd) {
  const Upload upload = open(1);
  auto job = start_job(*engine_, increment());
  EXPECT_FALSE(put(upload, kAllButLastRow));
  const PinnedTensor tensor = pin_early(2);
  EXPECT_TRUE(holds_count(must(read(tensor, kFirstRow).get())->bytes(), 1));
  must(fetch(ref(2), kFirstRow, true).get());
  EXPECT_TRUE(holds_count(target_.bytes.first(kRowBytes), 1));

  auto last = read(tensor, kLastRow);
  auto verdict = confirm(tensor);
  auto whole = begin_call<PinnedTensor>(
      [&](const auto& done) { engine_->tensors().pin(kTenant, ref(2), done); });
  auto nothing = fetch(ref(2), {});
  auto all = fetch(ref(2), kAll);
  EXPECT_FALSE(is_answered(last) || is_answered(verdict) || is_answered(whole) ||
               is_answered(nothing) || is_answered(all));
  EXPECT_EQ(reason_in(engine_->uploads().open(kTenant, {lease_, 2}, kTable)), "ID_IN_USE");

  EXPECT_TRUE(put(upload, kLastRow));
  EXPECT_TRUE(holds_count(must(last.get())->bytes(), 1, kLastRow.offset));
  must(verdict.get());
  must(whole.get());
  must(nothing.get());
  EXPECT_EQ(must(all.get()).type, kTable);
  EXPECT_TRUE(holds_count(target_.bytes, 1));
  must(job.get());
}

TEST_P(Datapath, AFailedJobFailsAllThatReadItsFirstRows) {
  const Upload upload = open(1);
  auto job = start_job(*engine_, increment());
  put(upload, kAllButLastRow);
  const PinnedTensor tensor = pin_early(2);
  auto last = read(tensor, kLastRow);
  auto verdict = confirm(tensor);
  auto first = fetch(ref(2), kFirstRow);
  auto all = fetch(ref(2), kAll, true);
  engine_->uploads().discard(upload, error(reason::kUploadStalled, "stalled"));
  for (const std::string& reason :
       {reason_in(job.get()), reason_in(last.get()), reason_in(verdict.get()),
        reason_in(first.get()), reason_in(all.get()), reason_in(put(upload, 0, kFirstRow))}) {
    EXPECT_EQ(reason, "UPLOAD_STALLED");
  }
}

TEST_P(Datapath, AWholeResultDoesNotCountIfItsJobFailsToCommit) {
  const Upload upload = open(1);
  Program program = increment();
  program.outputs.push_back({2, NameWrite{.name = "y", .if_generation = 0}});
  auto job = start_job(*engine_, program);
  put(upload, kAllButLastRow);
  const PinnedTensor tensor = pin_early(2);
  auto all = fetch(ref(2), kAll);
  must(start_job(*engine_, {{tensor_of<float>({1}, {1})}, {}, {{0, NameWrite{"y"}}}}).get());
  put(upload, kLastRow);
  EXPECT_EQ(reason_in(job.get()), "GENERATION_MISMATCH");
  EXPECT_EQ(reason_in(confirm(tensor).get()), "GENERATION_MISMATCH");
  EXPECT_EQ(reason_in(all.get()), "GENERATION_MISMATCH");
  must(erase_tensor(*engine_, kTenant, {NamedId{"y"}}));
}

TEST_P(Datapath, AnUploadCountsOnlyOnceWholeAndThenNeverChanges) {
  auto first = fetch(ref(1), kFirstRow);
  const Upload upload = open(1);
  auto pinned = begin_call<PinnedTensor>(
      [&](const auto& done) { engine_->tensors().pin_early(kTenant, ref(1), done); });
  put(upload, kAllButLastRow);
  EXPECT_FALSE(is_answered(first) || is_answered(pinned));
  put(upload, kLastRow);
  must(first.get());
  must(pinned.get());
  EXPECT_TRUE(must(put(open(1), 0, kLastRow)).complete);

  must(start_job(*engine_, {{ref(1)}, {}, {{0, NameWrite{"x"}}}}).get());
  must(fetch({NamedId{"x"}}, {3, kTableBytes - 3}).get());
  EXPECT_TRUE(holds_count(target_.bytes.first(kTableBytes - 3), 0, 3));
  must(erase_tensor(*engine_, kTenant, {NamedId{"x"}}));
}

TEST_P(Datapath, RangesAndIdsAreChecked) {
  const Upload upload = open(1);
  for (const std::uint64_t offset : {kLastRow.offset + 1, kTableBytes + 1, UINT64_MAX}) {
    EXPECT_EQ(reason_in(put(upload, offset, kFirstRow)), "SIZE_MISMATCH");
    EXPECT_EQ(reason_in(fetch(ref(1), {offset, kRowBytes}).get()), "SIZE_MISMATCH");
  }
  EXPECT_EQ(reason_in(fetch({NamedId{"x"}}, {}).get()), "NAME_NOT_FOUND");
  EXPECT_FALSE(put(upload, {kTableBytes, 0}));
  must(erase_tensor(*engine_, kTenant, ref(1)));
  EXPECT_EQ(reason_in(put(upload, 0, kFirstRow)), "ID_NOT_FOUND");

  const TensorType empty{DType::kInt64, {3, 0}};
  EXPECT_TRUE(put(open(2, empty), {}));
  EXPECT_EQ(must(fetch(ref(2), {}).get()).type, empty);
}

TEST_P(Datapath, ACopyThatOnlyWaitsIsAnsweredAtOnceByACancelOrAClose) {
  const Upload upload = open(1);
  auto for_id = fetch(ref(7), kAll);
  auto for_bytes = fetch(ref(1), kAll);
  auto for_the_end = fetch(ref(1), {});
  engine_->direct_copies().cancel(2, std::nullopt);
  engine_->direct_copies().cancel(1, 1);
  EXPECT_EQ(reason_in(for_id.get()), "CANCELLED");
  EXPECT_FALSE(is_answered(for_bytes) || is_answered(for_the_end));
  engine_->direct_copies().cancel(1, std::nullopt);
  EXPECT_EQ(reason_in(for_bytes.get()), "CANCELLED");
  EXPECT_EQ(reason_in(for_the_end.get()), "CANCELLED");
  EXPECT_EQ(target_.owner.use_count(), 1);

  std::array waiting{fetch(ref(7), kAll), fetch(ref(1), kAll), fetch(ref(1), {})};
  engine_->close();
  for (auto& copy : waiting) EXPECT_EQ(reason_in(copy.get()), "STOPPING");
  EXPECT_EQ(reason_in(put(upload, 0, kAll)), "STOPPING");
}

TELEMAT_ON_EVERY_BACKEND(Datapath);

}  // namespace
}  // namespace telemat::testing
