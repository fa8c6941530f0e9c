#include "bench/measure.h"

namespace telemat::bench {

void run_transfer(Bench& bench) {
  constexpr int kRepeats = 9;
  const std::vector<float> sent = random_values<float>(kTransferBytes / sizeof(float), 4);
  std::vector<float> received(sent.size());
  const auto run = [&](Route route, const std::string& suffix) {
    const Client gpu = bench.connect(route).on_device(0);
    std::ranges::fill(received, 0.0F);
    Tensor tensor;
    const double up = median_of(kRepeats, [&] {
      tensor = {};
      return wall_seconds([&] { tensor = gpu.upload(std::span{sent}, {16384, 16384}); });
    });
    const double down = median_of(
        kRepeats, [&] { return wall_seconds([&] { tensor.get_into(std::span{received}); }); });
    require(received == sent, "the round trip" + suffix);
    bench.output.add("upload" + suffix, {{"rate", kTransferBytes / up}, shared_memory(gpu)});
    report(bench, "download" + suffix, kTransferBytes, down);
  };
  run(Route::kTcp, "");
  run(Route::kSharedMemory, ", shared ring");
}

}  // namespace telemat::bench
