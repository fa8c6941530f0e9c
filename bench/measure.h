// What the benchmarks share: random data, medians, and the lines that bench.py reads.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "telemat/client.h"

namespace telemat::bench {

/// A client, and the report of its last job.
struct Bench {
  Bench(const std::string& address, ClientOptions options)
      : node(address, observed(std::move(options))) {}

  JobReport last_job;
  Client node;
  Client gpu = node.on_device(0);

 private:
  ClientOptions observed(ClientOptions options) {
    options.on_job = [this](const JobReport& job) { last_job = job; };
    return options;
  }
};

/// Uniform in [-1, 1), by SplitMix64 of each index.
template <class T>
std::vector<T> random_values(std::size_t count, std::uint64_t seed) {
  std::vector<T> values(count);
  const std::size_t workers = std::max(1U, std::thread::hardware_concurrency());
  std::vector<std::jthread> threads;
  threads.reserve(workers);
  for (std::size_t worker = 0; worker < workers; ++worker) {
    threads.emplace_back([&, worker] {
      for (std::size_t i = count * worker / workers; i < count * (worker + 1) / workers; ++i) {
        std::uint64_t x = ((seed << 40) + i) * 0x9e3779b97f4a7c15;
        x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
        x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
        values[i] = static_cast<T>(static_cast<double>((x ^ (x >> 31)) >> 11) * 0x1p-52 - 1);
      }
    });
  }
  threads.clear();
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

/// One line of output: a case's name, a tab, and its work (bytes or operations) a second.
inline void report(const std::string& name, double work, double seconds) {
  std::printf("%s\t%.6e\n", name.c_str(), work / seconds);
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

void run_add(Bench& bench);
void run_reduce(Bench& bench);
void run_matmul(Bench& bench);
void run_sharded(Bench& bench);
void run_unsharded(Bench& bench);
void run_transfer(Bench& bench);
void run_fused_chain(Bench& bench);
void run_add_transposed(Bench& bench);
void run_topk(Bench& bench);
void run_kmeans_step(Bench& bench);
void run_round_trip(Bench& bench);
void run_raw_tcp();

// These are no rows of bench.py, and print for people.
void run_sweep(Bench& bench);
void run_search(Bench& bench);

inline constexpr std::size_t kTransferBytes = std::size_t{1} << 30;

}  // namespace telemat::bench
