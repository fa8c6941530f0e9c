// Copies to and from a client's own memory, and reads that wait for their bytes.
#include "tests/simulated/fixture.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kPiece = kKiB;
constexpr std::size_t kQueued = DirectTransfers::kQueuedPieces;

std::vector<std::byte> numbered_bytes(std::size_t size, std::size_t seed = 1) {
  std::vector<std::byte> bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(1 + i * seed % 251);
  return bytes;
}

class DirectTransfersTest : public ::testing::Test {
 protected:
  /// The simulation reports it if the scheduler lets go of `bytes` while a copy uses them.
  struct Sent {
    std::vector<std::byte> bytes;
    std::weak_ptr<const void> owner{};
    std::string reason = "unanswered";
    Status proceed{};
  };

  /// The probe of the links may have left events in the streams.
  void SetUp() override { simulation_.run_all(); }

  void TearDown() override {
    scheduler_.reset();
    EXPECT_EQ(simulation_.violations(), std::vector<std::string>{});
    EXPECT_EQ(simulation_.allocated_bytes(), 0);
  }

  ValueRef allocate(std::int64_t pieces, const Placement& placement = {.device = 0}) {
    return must(
        scheduler_->allocate("a", {DType::kUInt8, {pieces, std::int64_t{kPiece}}}, placement));
  }

  /// Its tag is the number of copies before it.
  Sent& copy(std::uint64_t client, bool upload, const ValueRef& value, std::uint64_t offset,
             std::vector<std::byte> bytes) {
    Sent& sent = sent_.emplace_back(Sent{std::move(bytes)});
    HostMemory memory{sent.bytes};
    if (!sent.bytes.empty()) {
      sent.owner = memory.owner = std::make_shared<Buffer>(must(devices_[0]->pin(sent.bytes)));
    }
    scheduler_->copy({client, sent_.size() - 1, upload, value, offset, std::move(memory),
                      [&sent] { return sent.proceed; },
                      [&sent](const Status& status) { sent.reason = reason_of(status); }});
    advance();
    return sent;
  }
  Sent& upload(const ValueRef& value, std::uint64_t client = 1) {
    return copy(client, true, value, 0, numbered_bytes(value->size_bytes()));
  }
  Sent& download(const ValueRef& value, std::uint64_t client = 1) {
    return copy(client, false, value, 0, std::vector<std::byte>(value->size_bytes()));
  }
  void cancel(std::uint64_t client, std::optional<std::uint64_t> tag) {
    scheduler_->cancel_copies(client, tag, error(reason::kCallCancelled, "cancelled"));
    advance();
  }

  Pace advance() { return scheduler_->advance({}); }
  Pace run_once() {
    simulation_.run_all();
    return advance();
  }
  void settle() {
    while (advance() != Pace::kIdle) simulation_.step();
  }

  Simulation simulation_{{.devices = 3, .seed = first_seed()}};
  Devices devices_ = simulation_.open_devices();
  std::deque<Sent> sent_;
  std::unique_ptr<Scheduler> scheduler_ = must(Scheduler::open(
      devices_, {.transfer_bytes = 16 * kKiB, .job_bytes = 16 * kKiB, .piece_bytes = kPiece}));
};

TEST_F(DirectTransfersTest, OnlyAFewPiecesAreQueuedAndEachLandsByItself) {
  const ValueRef value = allocate(10);
  const Sent& sent = upload(value);
  EXPECT_EQ(advance(), Pace::kWorking);
  EXPECT_EQ(value->claimed().size_bytes(), kQueued * kPiece);
  EXPECT_FALSE(value->present({0, 1}));
  run_once();
  EXPECT_EQ(value->present_bytes({0, 10 * kPiece}), kQueued * kPiece);
  EXPECT_EQ(sent.reason, "unanswered");
  settle();
  EXPECT_EQ(sent.reason, "OK");
  EXPECT_TRUE(sent.owner.expired());
}

TEST_F(DirectTransfersTest, ACancelIsAnsweredOnlyOnceTheQueuedPiecesHaveFinished) {
  const ValueRef value = allocate(10);
  const Sent& running = upload(value);
  const Sent& waiting = upload(value);
  const Sent& other = download(value, 2);
  cancel(1, std::nullopt);
  EXPECT_EQ(waiting.reason, "CANCELLED");
  EXPECT_TRUE(waiting.owner.expired());
  EXPECT_EQ(running.reason, "unanswered");
  EXPECT_FALSE(running.owner.expired());
  settle();
  EXPECT_EQ(running.reason, "CANCELLED");
  EXPECT_EQ(value->claimed().size_bytes(), kQueued * kPiece);
  upload(value);
  settle();
  EXPECT_EQ(other.reason, "OK");
  EXPECT_EQ(other.bytes, numbered_bytes(10 * kPiece));
}

TEST_F(DirectTransfersTest, ACancelledDownloadStopsWritingAndLeavesTheOthers) {
  const ValueRef value = allocate(10);
  upload(value);
  settle();
  const Sent& cancelled = download(value);
  const Sent& kept = download(value);
  cancel(1, 1);
  EXPECT_EQ(cancelled.reason, "unanswered");
  settle();
  EXPECT_EQ(cancelled.reason, "CANCELLED");
  EXPECT_EQ(std::ranges::count(cancelled.bytes, std::byte{}), (10 - kQueued) * kPiece);
  EXPECT_EQ(kept.bytes, numbered_bytes(10 * kPiece));
}

TEST_F(DirectTransfersTest, ClientsTakeTurnsAndEachKeepsItsOrder) {
  const ValueRef first = allocate(20);
  const ValueRef second = allocate(20);
  const ValueRef other = allocate(20);
  upload(first);
  upload(second);
  upload(other, 2);
  run_once();
  EXPECT_EQ(first->claimed().size_bytes(), (kQueued + kQueued / 2) * kPiece);
  EXPECT_EQ(other->claimed().size_bytes(), kQueued / 2 * kPiece);
  EXPECT_EQ(second->claimed().size_bytes(), 0);
  settle();
  EXPECT_TRUE(first->whole() && second->whole() && other->whole());
}

TEST_F(DirectTransfersTest, TheFirstWriteOfAByteWins) {
  const ValueRef value = allocate(10);
  const Sent& middle = copy(1, true, value, 100, numbered_bytes(7 * kPiece, 3));
  upload(value);
  const Sent& late = copy(1, true, value, 0, numbered_bytes(10 * kPiece, 5));
  const Sent& read = download(value);
  settle();
  std::vector<std::byte> expected = numbered_bytes(10 * kPiece);
  std::ranges::copy(middle.bytes, expected.begin() + 100);
  EXPECT_EQ(read.bytes, expected);
  EXPECT_EQ(late.reason, "OK");
}

TEST_F(DirectTransfersTest, AWaitingDownloadTakesWhatIsPresentAndHoldsNobodyUp) {
  const ValueRef slow = allocate(4);
  const ValueRef ready = allocate(4);
  const Sent& waiting = download(slow);
  EXPECT_EQ(advance(), Pace::kIdle);
  copy(1, true, slow, 0, numbered_bytes(1500));
  upload(ready);
  const Sent& later = download(ready);
  settle();
  EXPECT_EQ(later.bytes, numbered_bytes(4 * kPiece));
  std::vector<std::byte> expected = numbered_bytes(1500);
  expected.resize(4 * kPiece);
  EXPECT_EQ(waiting.bytes, expected);
  slow->fail(error(reason::kUploadStalled, "stalled"));
  advance();
  EXPECT_EQ(waiting.reason, "UPLOAD_STALLED");
}

TEST_F(DirectTransfersTest, AnUploadThatAwaitsMemoryLetsTheOneThatWouldFreeItPass) {
  const TensorType row{DType::kUInt8, {1, 1024}};
  const TensorType column{DType::kUInt8, {200, 1}};
  const ValueRef late = must(scheduler_->allocate("a", row, {.device = 0}));
  const ValueRef early = must(scheduler_->allocate("a", column, {.device = 0}));
  upload(early);
  // The reshape makes it store the sum, which leaves too little for the next tensor.
  const Program program{{resident(row), resident(column)},
                        {{kAdd, {0, 1}}, {Reshape{{-1}}, {2}}, {Reduction{}, {3}}},
                        {{4}}};
  const auto types = must(infer(program, {ValueType{row}, ValueType{column}}));
  const auto plan = [&](const PlanSetting& setting) { return make_plan(program, types, setting); };
  std::string job = "unanswered";
  scheduler_->submit(
      {.plan = plan, .inputs = {late, early}, .device = 0, .done = [&](const auto& outcome) {
         job = reason_in(outcome);
       }});
  settle();
  const ValueRef large = allocate(900);
  ASSERT_FALSE(large->has_memory());
  const Sent& blocked = upload(large);
  EXPECT_EQ(advance(), Pace::kIdle);
  upload(late);
  settle();
  EXPECT_EQ(job, "OK");
  EXPECT_EQ(blocked.reason, "OK");
}

TEST_F(DirectTransfersTest, EachWaitingDownloadGoesOnWhenItsOwnBytesLand) {
  const ValueRef value = allocate(6, {.shard = true});
  const std::vector<std::byte> bytes = numbered_bytes(6 * kPiece);
  const auto part = [&](std::size_t offset, std::size_t size) {
    const auto span = std::span{bytes}.subspan(offset, size);
    return std::vector(span.begin(), span.end());
  };
  for (std::size_t i = 0; i < 6; ++i) copy(2, false, value, i * kPiece, std::vector<std::byte>(9));
  const Sent& cancelled = download(value, 3);
  const Sent& whole = download(value, 4);
  EXPECT_EQ(advance(), Pace::kIdle);
  for (const std::size_t i : {4, 0, 5, 2, 1, 3}) {
    EXPECT_EQ(sent_[i].reason, "unanswered");
    copy(1, true, value, i * kPiece, part(i * kPiece, kPiece));
    settle();
    EXPECT_EQ(sent_[i].reason, "OK");
    EXPECT_EQ(sent_[i].bytes, part(i * kPiece, 9));
    if (i == 5) cancel(3, std::nullopt);
  }
  EXPECT_EQ(cancelled.reason, "CANCELLED");
  EXPECT_EQ(whole.reason, "OK");
  EXPECT_EQ(whole.bytes, bytes);
}

TEST_F(DirectTransfersTest, WaitsThatAreGivenUpDoNotPileUp) {
  const ValueRef value = allocate(1);
  const auto wanted = std::make_shared<int>(0);
  const auto given_up = std::make_shared<int>(0);
  value->when_settled([wanted](const Status&) { ++*wanted; });
  value->when_settled([wanted](const Status&) { ++*wanted; }, wanted);
  for (int i = 0; i < 1000; ++i) {
    value->when_settled([given_up](const Status&) {}, std::make_shared<int>());
  }
  EXPECT_LT(given_up.use_count(), 10);
  upload(value);
  settle();
  EXPECT_EQ(*wanted, 2);
}

TEST_F(DirectTransfersTest, AFailedValueOrARefusalEndsAnUploadAfterItsQueuedPieces) {
  const ValueRef value = allocate(10);
  const Sent& failed = upload(value);
  Sent& refused = upload(allocate(10, {.device = 1}));
  value->fail(error(reason::kUploadStalled, "stalled"));
  refused.proceed = error(reason::kLeaseGone, "gone");
  advance();
  EXPECT_EQ(failed.reason, "unanswered");
  settle();
  EXPECT_EQ(failed.reason, "UPLOAD_STALLED");
  EXPECT_EQ(refused.reason, "LEASE_GONE");
  EXPECT_EQ(value->claimed().size_bytes(), kQueued * kPiece);
}

TEST_F(DirectTransfersTest, ShardsAreCopiedAtOnceAndAnswersKeepTheirOrder) {
  const ValueRef value = allocate(31, kSharded);
  ASSERT_EQ(value->extents().size(), 3);
  const Sent& sent = upload(value);
  const Sent& nothing = copy(1, true, value, value->size_bytes(), {});
  EXPECT_EQ(value->claimed().size_bytes(), 3 * kQueued * kPiece);
  EXPECT_EQ(nothing.reason, "unanswered");
  const Sent& read = copy(2, false, value, 77, std::vector<std::byte>(30 * kPiece));
  settle();
  EXPECT_EQ(nothing.reason, "OK");
  EXPECT_TRUE(std::ranges::equal(read.bytes, std::span(sent.bytes).subspan(77, 30 * kPiece)));
}

TEST_F(DirectTransfersTest, ClosingDoesNotWaitAndAnswersOnlyOnceTheDeviceHasFinished) {
  const ValueRef value = allocate(10);
  const Sent& sent = upload(value);
  scheduler_->close(error(reason::kStopping, "stopping"));
  EXPECT_EQ(advance(), Pace::kCopying);
  EXPECT_EQ(download(value).reason, "STOPPING");
  EXPECT_EQ(sent.reason, "unanswered");
  EXPECT_FALSE(sent.owner.expired());
  EXPECT_EQ(run_once(), Pace::kIdle);
  EXPECT_EQ(sent.reason, "STOPPING");
  EXPECT_TRUE(sent.owner.expired());
}

TEST_F(DirectTransfersTest, AFaultNeverAnswersACopyThatTheDeviceMayStillBeMaking) {
  const ValueRef value = allocate(10);
  const Sent& waiting = download(value);
  simulation_.fail(Simulation::Call::kCopy, 2, error(reason::kDeviceFault, "illegal address"));
  const Sent& begun = upload(value);
  EXPECT_FALSE(scheduler_->fault().ok());
  EXPECT_EQ(waiting.reason, "STOPPING");
  EXPECT_EQ(run_once(), Pace::kIdle);
  EXPECT_EQ(begun.reason, "unanswered");
  EXPECT_FALSE(begun.owner.expired());
}

TEST_F(DirectTransfersTest, AReadIsQueuedAsItsBytesLandAndFailsWithItsValue) {
  const ValueRef value = allocate(4);
  StatusOr<Scheduler::Chunk> first;
  StatusOr<Scheduler::Chunk> beyond;
  scheduler_->read("a", value, {0, 1000}, [&](auto lent) { first = std::move(lent); });
  scheduler_->read("a", value, {1, 1000}, [&](auto lent) { beyond = std::move(lent); });
  EXPECT_EQ(advance(), Pace::kIdle);
  const Sent& sent = copy(1, true, value, 0, numbered_bytes(1000));
  EXPECT_EQ(run_once(), Pace::kWorking);
  EXPECT_EQ(run_once(), Pace::kIdle);
  EXPECT_TRUE(std::ranges::equal(must(std::move(first))->bytes(), sent.bytes));
  value->fail(error(reason::kUploadStalled, "stalled"));
  advance();
  EXPECT_EQ(reason_in(beyond), "UPLOAD_STALLED");
}

TEST_F(DirectTransfersTest, AStagedWriteIsUrgentOnlyIfSomethingWaitsForIt) {
  const ValueRef value = allocate(4);
  StatusOr<Scheduler::Chunk> chunk;
  scheduler_->stage("a", value, {0, 1000}, [&](auto lent) { chunk = std::move(lent); });
  advance();
  scheduler_->write(value, 0, must(std::move(chunk)));
  EXPECT_EQ(advance(), Pace::kCopying);
  value->when_settled([](const Status&) {});
  EXPECT_EQ(advance(), Pace::kWorking);
  EXPECT_EQ(run_once(), Pace::kIdle);
}

class HungCopies : public DirectTransfersTest {
 protected:
  /// Polls while no stream moves, and gives the seconds that passed without a fault.
  double stand_still(double most_seconds) {
    const Time start = now_;
    while (scheduler_->fault().ok() && to_seconds(now_ - start) < most_seconds) {
      scheduler_->advance(now_ += std::chrono::milliseconds{60});
    }
    return to_seconds(now_ - start);
  }

  void expect_a_fault_after_the_timeout() {
    EXPECT_NEAR(stand_still(60), 31.1, 0.1);
    EXPECT_EQ(reason_of(scheduler_->fault()), "DEVICE_FAULT");
  }

  ValueRef filled() {
    ValueRef value = allocate(4);
    upload(value);
    settle();
    return value;
  }

  void queue_a_write(const ValueRef& value, std::uint64_t offset) {
    StatusOr<Scheduler::Chunk> chunk;
    scheduler_->stage("a", value, {offset, kPiece}, [&](auto lent) { chunk = std::move(lent); });
    advance();
    scheduler_->write(value, offset, must(std::move(chunk)));
  }

  Time now_;
};

TEST_F(HungCopies, OfAStagedUploadLoseTheDevice) {
  queue_a_write(allocate(4), 0);
  expect_a_fault_after_the_timeout();
}

TEST_F(HungCopies, OfAStagedDownloadLoseTheDevice) {
  StatusOr<Scheduler::Chunk> chunk;
  scheduler_->read("a", filled(), {0, kPiece}, [&](auto lent) { chunk = std::move(lent); });
  expect_a_fault_after_the_timeout();
  EXPECT_EQ(reason_in(chunk), "STOPPING");
}

TEST_F(HungCopies, OfADirectUploadLoseTheDevice) {
  upload(allocate(4));
  expect_a_fault_after_the_timeout();
}

TEST_F(HungCopies, OfADirectDownloadLoseTheDevice) {
  download(filled());
  expect_a_fault_after_the_timeout();
}

TEST_F(HungCopies, AreNeitherSlowOnesNorThoseThatWaitForTheirBytes) {
  const ValueRef source = filled();
  const ValueRef target = allocate(3);
  const Sent& waiting = download(allocate(1), 2);
  const Sent& slow = upload(allocate(3 * kQueued));
  for (std::uint64_t piece = 0; piece < 3; ++piece) {
    queue_a_write(target, piece * kPiece);
    scheduler_->read("a", source, {0, kPiece}, [](auto) {});
    stand_still(20);
    run_once();
  }
  stand_still(60);
  EXPECT_EQ(slow.reason, "OK");
  EXPECT_EQ(waiting.reason, "unanswered");
  EXPECT_EQ(reason_of(scheduler_->fault()), "OK");
}

}  // namespace
}  // namespace telemat::testing
