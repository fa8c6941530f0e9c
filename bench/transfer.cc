#include "bench/measure.h"

namespace telemat::bench {

void run_transfer(Bench& bench) {
  constexpr int kRepeats = 9;
  const std::vector<float> sent = random_values<float>(kTransferBytes / sizeof(float), 4);
  std::vector<float> received(sent.size());
  Tensor tensor;
  const double up = median_of(kRepeats, [&] {
    tensor = {};
    return wall_seconds([&] { tensor = bench.gpu.upload(std::span{sent}, {16384, 16384}); });
  });
  const double down = median_of(
      kRepeats, [&] { return wall_seconds([&] { tensor.get_into(std::span{received}); }); });
  require(received == sent, "the round trip");
  report("upload", kTransferBytes, up);
  report("download", kTransferBytes, down);
}

}  // namespace telemat::bench
