// Several threads use one engine on four devices at once, through all that a client can call.
#include <deque>
#include <thread>

#include "tests/support/backends.h"
#include "tests/support/engine_calls.h"
#include "tests/support/random_programs.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kThreads = 4;
constexpr int kRounds = 12;
constexpr std::size_t kChunkBytes = 3000;

/// Makes a call that takes a completion, and waits for that.
template <class T, class Call>
T await(Call call) {
  const auto promise = std::make_shared<std::promise<StatusOr<T>>>();
  auto future = promise->get_future();
  call([promise](StatusOr<T> result) { promise->set_value(std::move(result)); });
  return must(future.get());
}

class User {
 public:
  User(Engine& engine, std::uint64_t seed)
      : engine_(engine), maker_(seed, seed % 3 == 0 ? 76 : 20) {}

  void run() {
    const std::vector<Plain> tensors{maker_.tensor(), maker_.tensor(), maker_.tensor()};
    std::vector<Input> inputs;
    inputs.reserve(tensors.size());
    for (const Plain& tensor : tensors) inputs.emplace_back(TensorRef{next_id(), tensor.type});
    // The jobs go first, and wait for their operands.
    for (int i = 0; i < 5; ++i) send_job(maker_.program(tensors), inputs);
    for (std::size_t i = 0; i < tensors.size(); ++i) upload({lease_, i}, tensors[i].tensor());
    for (std::size_t i = 0; i < tensors.size(); ++i)
      must(erase_tensor(engine_, kTenant, {LeasedId{lease_, i}}));
    EXPECT_EQ(engine_.status().devices.size(), 4);
    for (Sent& job : sent_) check(job, must(job.result.get()));
    leave();
  }

  /// Keeps five tensors of a MiB, and sums and downloads each.
  void hoard(std::int8_t first) {
    constexpr std::int64_t kSize = 1 << 20;
    chunk_bytes_ = kSize / 4;
    const auto bytes_of = [&](std::uint64_t id) {
      return std::vector(kSize, static_cast<std::int8_t>(first + id));
    };
    while (ids_ < 5) {
      const LeasedId id = next_id();
      upload(id, tensor_of(bytes_of(id.id), {1024, 1024}));
    }
    for (std::uint64_t id = 0; id < ids_; ++id) {
      const TensorRef ref{LeasedId{lease_, id}};
      const JobResult sum = must(start_job(engine_, one_node(Reduction{}, {ref})).get());
      EXPECT_EQ(values_of<std::int64_t>(sum.items[0].tensor.bytes)[0], bytes_of(id)[0] * kSize);
      EXPECT_EQ(values_of<std::int8_t>(download(ref)), bytes_of(id));
    }
  }

  void leave() { must(engine_.tensors().close_lease(kTenant, lease_)); }

 private:
  struct Sent {
    RandomProgram made;
    std::vector<Output> outputs;
    std::future<StatusOr<JobResult>> result;
  };

  LeasedId next_id() { return {lease_, ids_++}; }

  void send_job(RandomProgram made, std::vector<Input> inputs) {
    inputs.emplace_back(made.scalar);
    Program program{std::move(inputs), made.nodes, {}};
    for (const std::size_t value : made.outputs) {
      program.outputs.push_back(maker_.one_in(2) ? Output{value}
                                                 : Output{value, next_id(), maker_.one_in(3)});
    }
    if (maker_.one_in(4)) program.device = maker_.below(4);
    sent_.push_back({std::move(made), program.outputs, start_job(engine_, program)});
  }

  void upload(const LeasedId& id, const InlineTensor& tensor) {
    Uploads& uploads = engine_.uploads();
    const Upload upload =
        must(uploads.open(kTenant, id, tensor.type, {.shard = !maker_.one_in(3)}));
    for (std::size_t offset = 0, size = 0; offset < tensor.bytes.size(); offset += size) {
      const ByteRange range{offset, std::min(chunk_bytes_, tensor.bytes.size() - offset)};
      auto chunk = await<Chunk>([&](const auto& done) { uploads.stage(upload, range, done); });
      size = chunk->bytes().size();
      std::ranges::copy(tensor.bytes.subspan(offset, size), chunk->bytes().begin());
      must(uploads.write(upload, offset, std::move(chunk)));
    }
    EXPECT_TRUE(
        await<UploadProgress>([&](const auto& done) { uploads.flush(upload, done); }).complete);
  }

  std::vector<std::byte> download(const TensorRef& ref) {
    Tensors& tensors = engine_.tensors();
    const auto pinned =
        await<PinnedTensor>([&](const auto& done) { tensors.pin(kTenant, ref, done); });
    std::vector<std::byte> bytes;
    for (const std::size_t size = pinned->info.type.size_bytes(); bytes.size() < size;) {
      const ByteRange range{bytes.size(), std::min(chunk_bytes_, size - bytes.size())};
      const auto chunk =
          await<Chunk>([&](const auto& done) { tensors.read(kTenant, ref, pinned, range, done); });
      std::ranges::copy(chunk->bytes(), std::back_inserter(bytes));
    }
    return bytes;
  }

  void check(const Sent& job, const JobResult& result) {
    for (std::size_t i = 0; i < job.outputs.size(); ++i) {
      const Plain& expected = job.made.values[job.outputs[i].value];
      const auto* id = std::get_if<LeasedId>(&job.outputs[i].destination);
      EXPECT_EQ(id != nullptr ? expected.compare(download({*id}))
                              : expected.compare(result.items[i].tensor.bytes),
                "");
    }
  }

  Engine& engine_;
  ProgramMaker maker_;
  std::string lease_ = must(engine_.tensors().open_lease(kTenant, std::chrono::minutes{10}));
  std::uint64_t ids_ = 0;
  std::size_t chunk_bytes_ = kChunkBytes;
  std::deque<Sent> sent_;
};

class ConcurrentUsers : public BackendTest {
 protected:
  /// So little that products go panel by panel.
  std::size_t memory_bytes() const override { return std::size_t{4} << 20; }
  void start(Devices devices) override { devices_ = std::move(devices); }

  void run_users(bool peer_access) {
    const auto engine = must(Engine::open(std::move(devices_), {.peer_access = peer_access}));
    std::vector<std::future<void>> threads(kThreads);
    for (std::uint64_t thread = 0; thread < kThreads; ++thread) {
      threads[thread] = std::async(std::launch::async, [&, thread] {
        for (int round = 0; round < kRounds; ++round) User(*engine, thread * kRounds + round).run();
      });
    }
    for (auto& thread : threads) thread.get();

    for (const PeerLink& link : engine->status().links) {
      EXPECT_EQ(link.direct, peer_access);
      EXPECT_GT(link.moved_bytes, 0);
    }
    EXPECT_TRUE(eventually([&] {
      return std::ranges::all_of(engine->status().devices, [](const DeviceStatus& device) {
        return device.memory_used_bytes + device.pinned_used_bytes == 0;
      });
    }));
  }

  Devices devices_;
};

TEST_P(ConcurrentUsers, GetRightAnswersOverDirectLinks) { run_users(true); }
TEST_P(ConcurrentUsers, GetRightAnswersThroughTheHost) { run_users(false); }

TEST_P(ConcurrentUsers, KeepMoreThanTheDevicesHold) {
  const auto engine =
      must(Engine::open(std::move(devices_), {.limits = {.spill_memory = 64 << 20}}));
  std::deque<User> users;
  std::vector<std::future<void>> threads(kThreads);
  for (std::size_t thread = 0; thread < kThreads; ++thread) {
    threads[thread] =
        std::async(std::launch::async, &User::hoard, &users.emplace_back(*engine, thread),
                   static_cast<std::int8_t>(10 * thread));
  }
  for (auto& thread : threads) thread.get();
  EXPECT_GE(engine->status().spilled_bytes, 4 << 20);
  for (User& user : users) user.leave();
  EXPECT_TRUE(eventually([&] { return engine->status().spilled_bytes == 0; }));
}

TELEMAT_ON_FOUR_DEVICES(ConcurrentUsers);

}  // namespace
}  // namespace telemat::testing
