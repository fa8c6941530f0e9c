// What the C++ client does about unread futures, second runs, a server that hangs, and fork.
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <deque>

#include "client/src/courier.h"
#include "client/src/local_route.h"
#include "server/local/local_server.h"
#include "tests/e2e/client_fixture.h"

namespace telemat::testing {
namespace {

/// More than a reply holds.
constexpr std::int64_t kBulky = 400'000;

class ClientMishap : public ClientFixture {
 protected:
  void start(Devices devices) override {
    engine_ = must(Engine::open(std::move(devices), {.local_directory = ""}));
    server_ = must(rpc::RpcServer::start(*engine_, {"127.0.0.1:0"}, 4));
    local_ = must(local::LocalServer::start(*engine_));
    address_ = "127.0.0.1:" + std::to_string(server_->ports()[0]);
    gpu_.emplace(address_);
  }

  std::shared_ptr<detail::Connection> connect() const {
    return std::make_shared<detail::Connection>(address_, ClientOptions{});
  }
  static detail::RemoteRef new_id(const std::shared_ptr<detail::Connection>& connection) {
    return std::make_shared<detail::Remote>(
        must(detail::Lease::open(connection, std::chrono::minutes{1}, {})));
  }
  std::size_t leased_tensors() const { return engine_->status().leased_tensors; }

  std::unique_ptr<local::LocalServer> local_;
};

/// A job whose runs are acted out by the test.
struct ActedJob final : detail::JobCall {
  void send(Outputs /*outputs*/) override { ++runs; }
  Status await(const std::stop_token& /*stop*/) override { return act(runs); }

  std::function<Status(int run)> act;
  int runs = 0;
};

TEST_P(ClientMishap, RowsOfAnEarlierRunAreNotJoinedToALaterOne) {
  for (const bool shared : {true, false}) {
    Floats out(kBulky);
    std::atomic<bool> arrived = false;
    const auto note = [&](const Progress& now) { arrived = now.received_bytes == 4 * kBulky; };
    const auto connection = connect();
    detail::Courier courier(connection, {.use_shared_memory = shared, .on_progress = note});
    detail::Courier writer(connection, {});
    const detail::RemoteRef result = new_id(connection);
    detail::Shipment shipment;
    shipment.program.outputs = {{0, result->id}};
    shipment.downloads = {{result, std::as_writable_bytes(std::span{out})}};
    ActedJob job;
    job.act = [&](int run) -> Status {
      const Floats values(kBulky, static_cast<float>(run));
      const InlineTensor tensor{{DType::kFloat32, {kBulky}}, std::as_bytes(std::span{values})};
      if (run > 1) {
        RETURN_IF_ERROR(
            engine_->tensors().renew_lease("default", result->id.lease, {&result->id.id, 1}));
      }
      RETURN_IF_ERROR(writer.upload({result, tensor, {}, nullptr}, {}));
      if (run > 1) return OkStatus();
      EXPECT_TRUE(eventually([&] { return arrived.load(); }));
      return error(reason::kNoConnection, "the answer was lost");
    };
    bool succeeded = false;
    ASSERT_EQ(courier.deliver(shipment, &job, succeeded, {}), OkStatus());
    EXPECT_EQ(std::ranges::count(out, 2), kBulky);
  }
}

TEST_P(ClientMishap, AnOlderFutureDoesNotChangeAValueThatWasRead) {
  gpu().put("w", gpu().full({2}, 1.0));
  const Tensor other = gpu().zeros({1});
  gpu().wait(other);  // With a lease, the future needs no thread.
  const Tensor twice = gpu().named("w") * 2;
  auto older = sum(twice).get_async<double>();
  gpu().put("w", gpu().full({2}, 5.0));
  const std::vector<double> read = twice.get<double>();
  EXPECT_EQ(older.get(), std::vector<double>{4});
  EXPECT_EQ(twice.get<double>(), read);
}

TEST_P(ClientMishap, UnreadFuturesKeepOneCopyAndLetGoOfIt) {
  const Tensor a = upload(Floats(kBulky, 3), {kBulky});
  std::deque<Future<Floats>> futures;
  {
    const Tensor d = a - 1;
    for (int i = 0; i < 20; ++i) {
      futures.push_back(max(d * i).get_async<float>());
      ASSERT_LE(leased_tensors(), 2);
    }
    EXPECT_EQ(max(a).item<float>(), 3);
    EXPECT_EQ(leased_tensors(), 2);
  }
  EXPECT_TRUE(eventually([&] { return leased_tensors() == 1; }));
  for (int i = 0; i < 20; ++i) EXPECT_EQ(futures[i].get(), Floats{static_cast<float>(2 * i)});
}

TEST_P(ClientMishap, AWriteDoesNotOvertakeAFutureThatSendsLate) {
  for (const bool removes : {false, true}) {
    gpu().put("w", gpu().full({kBulky}, 1, DType::kFloat32));
    const Client fresh(address_);
    auto future = (fresh.named("w") * 2).get_async<float>();
    if (removes) {
      fresh.remove("w");
    } else {
      fresh.put("w", fresh.zeros({kBulky}, DType::kFloat32));
    }
    EXPECT_EQ(std::ranges::count(future.get(), 2), kBulky);
  }
}

TEST_P(ClientMishap, ANameIsWrittenOnceAfterItsLeaseWasLost) {
  const Floats values(kBulky, 1);
  gpu().put("w", upload(values, {kBulky}));
  local_.reset();
  stop();
  serve(must(open_backend(GetParam(), kMemoryBytes)), address_);
  gpu().put("w", gpu().zeros({kBulky}, DType::kFloat32));
  gpu().put("w", gpu().named("w") + gpu().borrow(std::span{values}, {kBulky}));
  EXPECT_EQ(std::ranges::count(gpu().named("w").get<float>(), 1), kBulky);
}

TEST_P(ClientMishap, AJobIsNotDueWhileAnOperandIsUnopened) {
  const Floats values(1000);
  const InlineTensor tensor{{DType::kFloat32, {1000}}, std::as_bytes(std::span{values})};
  const std::vector<detail::Shipment::Upload> uploads(2, {nullptr, tensor, {}, nullptr});
  const std::function<void(const Progress&)> unreported;
  detail::Cargo cargo(uploads, {{0, 1}}, {}, {}, unreported);
  ASSERT_EQ(cargo.take_pieces({1, 4096, 4096}).size(), 2);
  for (const detail::Shipment::Upload& each : uploads) {
    EXPECT_FALSE(cargo.job_due());
    cargo.opened(each);
  }
  EXPECT_TRUE(cargo.job_due());
}

TEST_P(ClientMishap, TheRingIsGivenUpIfTheServerHangs) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
  const auto link =
      std::make_shared<detail::LocalLink>(ends[0], eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  // The last words of this server: request 1 has made region 1.
  ASSERT_EQ(write(ends[1], "\x08\x01\x20\x01", 4), 4);
  Floats out(1000);
  const detail::Shipment::Download download{new_id(connect()),
                                            std::as_writable_bytes(std::span{out})};
  const std::function<void(const Progress&)> unreported;
  detail::Cargo cargo({}, {}, {&download, 1}, {}, unreported);
  detail::Crew crew;
  detail::LocalRoute route(crew, std::chrono::milliseconds{100});
  EXPECT_TRUE(absl::IsDeadlineExceeded(route.carry(cargo, link, nullptr, {})));
  EXPECT_FALSE(link->usable());
  EXPECT_FALSE(link->broken()) << "only the server can say that it has let go";
  close(ends[1]);
}

TEST_P(ClientMishap, AChildThatFreesAnArrayLeavesItShared) {
  SharedArray<float> array = gpu().allocate<float>(kBulky);
  ASSERT_TRUE(array.is_shared());
  const std::size_t attached = engine_->shared_memory_bytes();
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    array = {};
    _exit(0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(engine_->shared_memory_bytes(), attached);
}

TELEMAT_ON_EVERY_BACKEND(ClientMishap);

}  // namespace
}  // namespace telemat::testing
