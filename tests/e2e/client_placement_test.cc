// What the C++ client says about devices.
#include "tests/e2e/client_fixture.h"

namespace telemat::testing {
namespace {

using List = std::vector<std::uint32_t>;
class ClientPlacement : public ClientFixture {
 protected:
  static List devices_of(const TensorInfo& info) {
    List devices;
    for (const Shard& shard : info.shards) devices.push_back(shard.device);
    return devices;
  }
};

TEST_P(ClientPlacement, ShardedTensorsAreUsedLikeAnyOthers) {
  const Floats values = ramp(8);
  const Tensor x = gpu().upload(std::span{values}, {4, 2}, {.shard = true});
  EXPECT_EQ((x + x).get<float>(), (Floats{0, 2, 4, 6, 8, 10, 12, 14}));
  EXPECT_EQ(last_job().devices, (List{0, 1, 2, 3}));
  EXPECT_EQ(last_job().peer_bytes, 0);
  EXPECT_EQ(matmul(transpose(x), x).get<float>(), (Floats{56, 68, 68, 84}));
  EXPECT_EQ(last_job().peer_bytes, 3 * 4 * sizeof(float));
}

TEST_P(ClientPlacement, PutShardsBorrowedRowsOnTheirWayIn) {
  const Floats values = ramp(std::size_t{4096} * 976);
  const TensorInfo info =
      gpu().put("t", gpu().borrow(std::span{values}, {4096, 976}), {.shard = true});
  EXPECT_EQ(info.shards,
            (std::vector<Shard>{{0, 0, 1024}, {1, 1024, 1024}, {2, 2048, 1024}, {3, 3072, 1024}}));
  EXPECT_EQ(gpu().info("t").shards, info.shards);
  EXPECT_EQ(last_job().peer_bytes, 0);
  EXPECT_EQ(gpu().named("t").get<float>(), values);
}

TEST_P(ClientPlacement, PutShardsAResultOrMovesATensor) {
  EXPECT_EQ(devices_of(gpu().put("t", upload(ramp(6), {6}) + 1, {.shard = true})),
            (List{0, 1, 2, 3}));
  EXPECT_EQ(devices_of(gpu().on_device(2).put("t", gpu().named("t"))), List{2});
  EXPECT_EQ(gpu().named("t").get<float>(), (Floats{1, 2, 3, 4, 5, 6}));
}

TEST_P(ClientPlacement, AClientOnADeviceUploadsAndRunsThere) {
  const Floats values = ramp(100'000);
  const Tensor small = gpu().on_device(3).upload(std::span{values}.first(3), {3});
  EXPECT_EQ(sum(small).item<float>(), 3);
  EXPECT_EQ(last_job().devices, List{3});
  EXPECT_EQ(max(gpu().on_device(2).borrow(std::span{values}, {100'000})).item<float>(), 99'999);
  EXPECT_EQ(last_job().devices, List{2});
  gpu().on_device(1).wait(small + 1);
  EXPECT_EQ(last_job().devices, List{1});
  EXPECT_EQ(last_job().peer_bytes, 3 * sizeof(float));
}

TEST_P(ClientPlacement, ADeviceThatIsNotThereIsRefused) {
  const Floats values = ramp(3);
  const Client beyond = gpu().on_device(4);
  EXPECT_EQ(reason_from([&] { beyond.upload(std::span{values}, {3}); }), "BAD_DEVICE");
  EXPECT_EQ(reason_from([&] { beyond.get(upload(values, {3}) + 1); }), "BAD_DEVICE");
}

TEST_P(ClientPlacement, TheStatusHasEveryLink) {
  const std::vector<PeerLink> links = gpu().status().links;
  ASSERT_EQ(links.size(), 12);
  EXPECT_EQ(std::pair(links[3].source, links[3].destination), std::pair(1U, 0U));
  EXPECT_TRUE(std::ranges::all_of(links, &PeerLink::direct));
}

TELEMAT_ON_FOUR_DEVICES(ClientPlacement);

}  // namespace
}  // namespace telemat::testing
