// Small jobs over TCP: one at a time, many at once, and in a chain.
#include "bench/latencies.h"
#include "bench/small_products.h"

namespace telemat::bench {

void run_small_latency(Bench& bench) {
  const SmallProducts products;
  const Client gpu = bench.connect(Route::kTcp);
  std::size_t job = 0;
  bench.output.add("TCP", one_at_a_time(bench.settings.seconds.value_or(1),
                                        [&] { return products.time_one(gpu, job++); }));
}

void run_small_rate(Bench& bench) {
  const SmallProducts products;
  const int callers = bench.settings.callers.value_or(16);
  const auto run = [&](const std::string& name, int clients) {
    Crowd crowd(bench, clients);
    bench.output.add(name,
                     crowd.drive(callers, bench.settings.seconds.value_or(1), [&](auto& caller) {
                       products.keep_busy(caller, bench.settings.in_flight.value_or(64));
                     }));
  };
  run("a client each", callers);
  run("one client", 1);
}

void run_delay(Bench& bench) {
  constexpr int kJobs = 100;
  constexpr double kRoundTripSeconds = 10e-3;  // What bench.py's relay adds.
  const Client gpu = bench.connect(Route::kTcp);
  const std::vector<float> start = random_values<float>(1024, 62);
  std::vector<float> end = start;
  for (int job = 0; job < kJobs; ++job) {
    for (float& value : end) value += 1;
  }
  const auto chain = [&](bool await_each) {
    return wall_seconds([&] {
      Tensor x = gpu.upload(std::span{start}, {32, 32});
      for (int job = 0; job < kJobs; ++job) {
        x = x + 1;
        await_each ? gpu.wait(x) : gpu.eval(x);
      }
      require(x.get<float>() == end, "the chain");
    });
  };
  const auto add = [&](const std::string& name, double seconds) {
    bench.output.add(name, {{"round_trips", seconds / kRoundTripSeconds}, {"ms", seconds * 1e3}});
  };
  add("eval each", median_of(7, [&] { return chain(false); }));
  add("wait for each", chain(true));
}

}  // namespace telemat::bench
