// What the benchmarks share: settings, random data and medians.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "bench/output.h"
#include "telemat/client.h"

namespace telemat::bench {

inline constexpr double kMiB = 1 << 20;

/// What the command line may change. A benchmark has its own default for whatever is unset.
struct Settings {
  std::string server = "127.0.0.1:50051";
  std::optional<int> server_pid;
  std::string token_folder;  ///< Has each tenant's token, in a file of its name.
  std::string evict_folder;  ///< Its files are dropped from the page cache before a fault.
  ClientOptions client;
  std::optional<double> seconds;  ///< For how long each case is measured.
  std::optional<int> callers;
  std::optional<int> in_flight;
  std::int64_t shrink = 1;  ///< Divides the sides of large matrices.
  bool one_line = false;
};

enum class Route : std::uint8_t { kTcp, kSharedMemory };

/// The settings, the output, a client, and the report of that client's last job.
struct Bench {
  Bench(const std::string& name, const Settings& chosen)
      : settings(chosen), output(name, chosen.one_line), node(chosen.server, observed()) {}

  ClientOptions options(Route route) const {
    ClientOptions options = settings.client;
    options.use_shared_memory = route == Route::kSharedMemory;
    return options;
  }

  /// A new client, with connections of its own.
  Client connect(Route route) const { return Client(settings.server, options(route)); }

  Settings settings;
  Output output;
  JobReport last_job;
  Client node;
  Client gpu = node.on_device(0);

 private:
  ClientOptions observed() {
    ClientOptions options = settings.client;
    options.on_job = [this](const JobReport& job) { last_job = job; };
    return options;
  }
};

/// Calls `work(i)` for each index below `count`, on all cores.
template <class Work>
void for_each_index(std::size_t count, Work work) {
  const std::size_t workers = std::max(1U, std::thread::hardware_concurrency());
  std::vector<std::jthread> threads;
  threads.reserve(workers);
  for (std::size_t worker = 0; worker < workers; ++worker) {
    threads.emplace_back([&, worker] {
      const std::size_t end = count * (worker + 1) / workers;
      for (std::size_t i = count * worker / workers; i < end; ++i) work(i);
    });
  }
}

/// Uniform in [-1, 1), by SplitMix64 of each index.
template <class T>
void fill_random(std::span<T> values, std::uint64_t seed) {
  for_each_index(values.size(), [=](std::size_t i) {
    std::uint64_t x = ((seed << 40) + i) * 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    values[i] = static_cast<T>(static_cast<double>((x ^ (x >> 31)) >> 11) * 0x1p-52 - 1);
  });
}

template <class T>
std::vector<T> random_values(std::size_t count, std::uint64_t seed) {
  std::vector<T> values(count);
  fill_random<T>(values, seed);
  return values;
}

template <class Work>
double wall_seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median of what `sample` returns, after two calls to warm up.
template <class Sample>
double median_of(int count, Sample sample) {
  sample();
  sample();
  std::vector<double> samples(count);
  std::ranges::generate(samples, sample);
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

/// Reports a case whose one figure is its work (bytes or operations) a second.
inline void report(Bench& bench, const std::string& name, double work, double seconds) {
  bench.output.add(name, {{"rate", work / seconds}});
}

/// Says on standard error where a call's wall time went, by the server's account of the last job.
inline void profile(const Bench& bench, const std::string& name, double wall) {
  std::fprintf(stderr, "  %s: median wall %.3f ms; last job queue %.3f ms, compute %.3f ms\n",
               name.c_str(), wall * 1e3, bench.last_job.queue_seconds * 1e3,
               bench.last_job.compute_seconds * 1e3);
}

inline void require(bool right, const std::string& name) {
  if (!right) throw std::runtime_error("wrong answer in " + name);
}

/// How much memory the server shares with its clients, which shows that a route was really taken.
inline Figure shared_memory(const Client& gpu) {
  return {"shared_mib", static_cast<double>(gpu.status().shared_memory_bytes) / kMiB};
}

/// Returns once the server has gone for `seconds` without finishing a kernel.
inline void await_no_new_kernels(const Client& gpu, double seconds) {
  const auto built_kernels = [&] { return gpu.status().devices.at(0).built_kernels; };
  for (std::uint64_t built = built_kernels();;) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    const std::uint64_t before = std::exchange(built, built_kernels());
    if (built == before) return;
  }
}

void run_add(Bench& bench);
void run_reduce(Bench& bench);
void run_matmul(Bench& bench);
void run_f32_full(Bench& bench);
void run_f32_fast(Bench& bench);
void run_int32_matmul(Bench& bench);
void run_int64_matmul(Bench& bench);
void run_product_sweep(Bench& bench);
void run_sharded(Bench& bench);
void run_unsharded(Bench& bench);
void run_transfer(Bench& bench);
void run_fused_chain(Bench& bench);
void run_add_transposed(Bench& bench);
void run_topk(Bench& bench);
void run_kmeans_step(Bench& bench);
void run_raw_tcp(Bench& bench);
void run_remote_4096(Bench& bench);
void run_remote_1024(Bench& bench);
void run_shm_4096(Bench& bench);
void run_chart(Bench& bench);
void run_small_latency(Bench& bench);
void run_small_rate(Bench& bench);
void run_delay(Bench& bench);
void run_search_rate(Bench& bench);
void run_idle(Bench& bench);
void run_scale_tcp(Bench& bench);
void run_scale_shared(Bench& bench);
void run_scale_clients(Bench& bench);
void run_neighbour(Bench& bench);
void run_shares(Bench& bench);
void run_recovery(Bench& bench);

// These are no rows of bench.py, and print for people.
void run_sweep(Bench& bench);
void run_search(Bench& bench);

inline constexpr std::size_t kTransferBytes = std::size_t{1} << 30;

}  // namespace telemat::bench
