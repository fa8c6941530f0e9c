// One product on a server of four devices: with both operands sharded, and on one of the devices.
#include "bench/products.h"

namespace telemat::bench {
namespace {

constexpr std::int64_t kShardedSide = 8192;

void run_product(Bench& bench, const Client& client, bool shard) {
  const std::vector<float> a = random_values<float>(kShardedSide * kShardedSide, 20);
  const std::vector<float> b = random_values<float>(kShardedSide * kShardedSide, 21);
  const Tensor x = client.upload(std::span{a}, {kShardedSide, kShardedSide}, {.shard = shard});
  const Tensor y = client.upload(std::span{b}, {kShardedSide, kShardedSide}, {.shard = shard});
  // Every sample moves these anew, which shows that no replica is standing in.
  const std::size_t others = shard ? client.status().devices.size() - 1 : 0;
  const std::string name = "float32 8192";
  Tensor product;
  const double seconds = settled_median([&] {
    product = matmul(x, y, {.precision = Precision::kNative});
    const double wall = wall_seconds([&] { client.wait(product); });
    require(bench.last_job.peer_bytes == others * y.type().size_bytes(),
            "the bytes moved for " + name);
    return wall;
  });
  profile(bench, name, seconds);
  require(is_product(product.array(), a, b, 0, 1e-6), name);
  report(bench, name, 2 * std::pow(kShardedSide, 3), seconds);
}

}  // namespace

void run_sharded(Bench& bench) { run_product(bench, bench.node, true); }

void run_unsharded(Bench& bench) { run_product(bench, bench.gpu, false); }

}  // namespace telemat::bench
