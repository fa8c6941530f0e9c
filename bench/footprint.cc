// What the server itself uses: when idle, for larger jobs, and for more clients.
#include <memory>

#include "bench/latencies.h"
#include "bench/server_process.h"
#include "bench/small_products.h"

namespace telemat::bench {
namespace {

constexpr std::size_t kRowLength = 16384;

/// Times `x + 1` from ordinary memory to ordinary memory, and checks every element.
Figures time_streamed(const Client& gpu, const ServerProcess& server, std::span<const float> x,
                      std::span<float> y) {
  const Shape shape{static_cast<std::int64_t>(x.size() / kRowLength), kRowLength};
  const auto job = [&] { (gpu.borrow(x, shape) + 1).get_into(y); };
  const auto clear = [&] { for_each_index(y.size(), [=](std::size_t i) { y[i] = -1; }); };
  const auto device_bytes = [&] {
    return static_cast<double>(gpu.status().devices.at(0).memory_used_bytes);
  };
  const double host_before = server.resident_bytes();
  double device_peak = 0;
  std::vector<double> samples;
  const double host_peak = peak_during([&] { return server.resident_bytes(); },
                                       [&] {
                                         // Asking for the status takes the server's time, so only
                                         // the warm-up is watched that way.
                                         clear();
                                         device_peak = peak_during(device_bytes, job);
                                         clear();
                                         samples =
                                             samples_for(0, 3, [&] { return wall_seconds(job); });
                                       });
  std::atomic<bool> right = true;
  for_each_index(x.size(), [&](std::size_t i) {
    if (y[i] != x[i] + 1) right = false;
  });
  require(right, "the streamed sum");
  const double seconds = percentile(samples, 0.5);
  return {{"median_ms", seconds * 1e3},
          {"ms_per_gib", seconds * 1e3 * (1 << 30) / static_cast<double>(x.size_bytes())},
          {"host_before_mib", host_before / kMiB},
          {"host_peak_mib", host_peak / kMiB},
          {"device_peak_mib", device_peak / kMiB},
          shared_memory(gpu)};
}

void run_scale(Bench& bench, Route route, const std::string& name) {
  const ServerProcess server(bench.settings);
  const Client gpu = bench.connect(route);
  const std::size_t small_bytes = (512 << 20) / bench.settings.shrink / bench.settings.shrink;
  const std::size_t most = 10 * small_bytes / sizeof(float);
  // Left untouched here, so that all the cores share the page faults.
  const auto x = std::make_unique_for_overwrite<float[]>(most);
  const auto y = std::make_unique_for_overwrite<float[]>(most);
  fill_random(std::span{x.get(), most}, 80);
  // The compiler's memory and time are not the job's.
  gpu.wait(gpu.upload(std::span{x.get(), 32 * kRowLength}, {32, kRowLength}) + 1);
  await_no_new_kernels(gpu, 0.3);
  for (const std::size_t count : {most / 10, most}) {
    bench.output.add(name + ", " + std::to_string(count * sizeof(float) >> 20) + " MiB",
                     time_streamed(gpu, server, {x.get(), count}, {y.get(), count}));
  }
}

}  // namespace

void run_idle(Bench& bench) {
  const ServerProcess server(bench.settings);
  const SmallProducts products;
  const int count = bench.settings.callers.value_or(16);
  // By default a client renews its lease every 15 s. These are made together, so their periods are
  // spread from 8 s to that: each renews once in the window, and at a moment of its own.
  const double window_seconds = bench.settings.seconds.value_or(15);
  const std::vector<float> large = random_values<float>(4 << 20, 81);
  const Client local = bench.connect(Route::kSharedMemory);
  require(local.upload(std::span{large}, {2048, 2048}).get<float>() == large, "the round trip");
  products.time_one(local, 0);
  std::vector<Client> clients{local};
  for (int index = 1; index < count; ++index) {
    ClientOptions options = bench.options(Route::kSharedMemory);
    options.lease_ttl = std::chrono::milliseconds{32'000 + 28'000 * index / count};
    products.time_one(clients.emplace_back(bench.settings.server, options), index);
  }
  // A new server compiles its common kernels in the background.
  await_no_new_kernels(local, 0.7);
  const double before = server.cpu_seconds();
  std::this_thread::sleep_for(std::chrono::duration<double>(window_seconds));
  bench.output.add(std::to_string(count) + " clients",
                   {{"core_percent", (server.cpu_seconds() - before) / window_seconds * 100},
                    {"seconds", window_seconds},
                    {"host_mib", server.resident_bytes() / kMiB}});
}

void run_scale_tcp(Bench& bench) { run_scale(bench, Route::kTcp, "TCP"); }

void run_scale_shared(Bench& bench) { run_scale(bench, Route::kSharedMemory, "shared ring"); }

void run_scale_clients(Bench& bench) {
  const ServerProcess server(bench.settings);
  const SmallProducts products;
  products.time_one(bench.node, 0);
  await_no_new_kernels(bench.node, 0.3);
  const int few = bench.settings.callers.value_or(16);
  for (const int count : {few, 10 * few}) {
    const double before = server.resident_bytes();
    Crowd crowd(bench, count);
    Figures figures;
    const double peak = peak_during(
        [&] { return server.resident_bytes(); },
        [&] {
          figures = crowd.drive(count, bench.settings.seconds.value_or(1), [&](auto& caller) {
            products.keep_busy(caller, bench.settings.in_flight.value_or(8));
          });
        });
    bench.output.add(
        std::to_string(count) + " clients",
        figures + Figures{{"host_before_mib", before / kMiB}, {"host_peak_mib", peak / kMiB}});
  }
}

}  // namespace telemat::bench
