// Measures telemat's side of one benchmark, or the raw TCP baseline. bench.py runs it.
#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "bench/measure.h"

int main(int argc, char** argv) try {
  using namespace telemat::bench;  // NOLINT(google-build-using-namespace)
  telemat::tune_process();
  const std::map<std::string, void (*)(Bench&)> benchmarks{
      {"add", run_add},
      {"reduce", run_reduce},
      {"matmul", run_matmul},
      {"sharded", run_sharded},
      {"unsharded", run_unsharded},
      {"transfer", run_transfer},
      {"fused_chain", run_fused_chain},
      {"add_transposed", run_add_transposed},
      {"topk", run_topk},
      {"kmeans_step", run_kmeans_step},
      {"round_trip", run_round_trip},
      {"sweep", run_sweep},
      {"search", run_search},
      {"raw_tcp", [](Bench&) { run_raw_tcp(); }},
  };
  std::string name;
  std::string server = "127.0.0.1:50051";
  telemat::ClientOptions options;
  CLI::App app("Prints each case's name and its bytes or operations a second.");
  app.add_option("BENCHMARK", name)->required()->check(CLI::IsMember(benchmarks));
  app.add_option("--server", server);
  app.add_option("--connections", options.connections);
  app.add_option("--chunk-bytes", options.chunk_bytes);
  CLI11_PARSE(app, argc, argv);
  Bench bench(server, options);
  benchmarks.at(name)(bench);
  return 0;
} catch (const std::exception& failure) {
  std::cerr << "telemat-bench: " << failure.what() << '\n';
  return 1;
}
