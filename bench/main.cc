// Measures telemat's side of the benchmarks, or the raw TCP baseline. bench.py runs it.
#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "bench/measure.h"

int main(int argc, char** argv) try {
  using namespace telemat::bench;  // NOLINT(google-build-using-namespace)
  const std::map<std::string, void (*)(Bench&)> benchmarks{
      {"add", run_add},
      {"reduce", run_reduce},
      {"matmul", run_matmul},
      {"f32_full", run_f32_full},
      {"f32_fast", run_f32_fast},
      {"int32_matmul", run_int32_matmul},
      {"int64_matmul", run_int64_matmul},
      {"product_sweep", run_product_sweep},
      {"sharded", run_sharded},
      {"unsharded", run_unsharded},
      {"transfer", run_transfer},
      {"fused_chain", run_fused_chain},
      {"add_transposed", run_add_transposed},
      {"topk", run_topk},
      {"kmeans_step", run_kmeans_step},
      {"remote_4096", run_remote_4096},
      {"remote_1024", run_remote_1024},
      {"shm_4096", run_shm_4096},
      {"small_latency", run_small_latency},
      {"small_rate", run_small_rate},
      {"search_rate", run_search_rate},
      {"idle", run_idle},
      {"scale_tcp", run_scale_tcp},
      {"scale_shared", run_scale_shared},
      {"scale_clients", run_scale_clients},
      {"neighbour", run_neighbour},
      {"shares", run_shares},
      {"recovery", run_recovery},
      {"delay", run_delay},
      {"chart", run_chart},
      {"sweep", run_sweep},
      {"search", run_search},
      {"raw_tcp", run_raw_tcp},
  };
  std::vector<std::string> names;
  Settings settings;
  bool untuned = false;
  CLI::App app(
      "Prints each case's name and figures. A rate is bytes, operations or jobs a second.");
  app.add_option("BENCHMARK", names)->required()->check(CLI::IsMember(benchmarks));
  app.option_defaults()->take_last();
  app.add_option("--server", settings.server);
  app.add_option("--server-pid", settings.server_pid,
                 "For idle and scale_*, which read /proc, and recovery, which sends SIGUSR1");
  app.add_option("--token-folder", settings.token_folder,
                 "For neighbour and shares: has tokens in the files light, heavy and neighbour");
  app.add_option("--evict", settings.evict_folder,
                 "For recovery: drop this folder from the page cache before the fault");
  app.add_option("--connections", settings.client.connections);
  app.add_option("--chunk-bytes", settings.client.chunk_bytes);
  app.add_option("--seconds", settings.seconds, "How long to measure each case of latency or rate")
      ->check(CLI::PositiveNumber);
  app.add_option("--callers", settings.callers, "Threads or clients that send jobs")
      ->check(CLI::Range(1, 4096));
  app.add_option("--in-flight", settings.in_flight,
                 "Unanswered jobs for each caller, or the neighbour")
      ->check(CLI::Range(1, 65536));
  app.add_option("--shrink", settings.shrink, "Divide the sides of large matrices, for a trial")
      ->check(CLI::IsMember({1, 2, 4, 8, 16}));
  app.add_flag("--no-tune", untuned, "Do not call tune_process");
  app.add_flag("--one-line", settings.one_line, "Print each benchmark's figures in one line");
  CLI11_PARSE(app, argc, argv);
  if (!untuned) telemat::tune_process();
  int status = 0;
  for (const std::string& name : names) {
    try {
      Bench bench(name, settings);
      benchmarks.at(name)(bench);
    } catch (const std::exception& failure) {
      std::cerr << "telemat-bench: " << name << ": " << failure.what() << '\n';
      status = 1;
    }
  }
  return status;
} catch (const std::exception& failure) {
  std::cerr << "telemat-bench: " << failure.what() << '\n';
  return 1;
}
