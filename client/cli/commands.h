// What the command does once its words have been read.
#pragma once

#include "client/cli/eval_command.h"
#include "client/cli/status_command.h"

namespace telemat::cli {

struct Invocation {
  std::string command;
  std::string server = "127.0.0.1:50051";
  std::optional<std::string> token_file;
  bool use_tls = false;
  TlsOptions tls;
  std::optional<std::uint32_t> device;
  int priority = 0;
  std::optional<std::chrono::milliseconds> timeout;
  std::string progress = "auto";
  std::string shared_memory = "auto";
  std::string a, b;
  std::string name;  ///< Or a prefix, or a job's id.
  std::string tenant;
  formats::ReadOptions reading;
  OutputOptions output;
  MatMulOptions product;
  ReduceOp op = ReduceOp::kSum;
  ReduceOptions reduction;
  EvalOptions eval;
  StatusOptions status;
  bool timed = false;
  bool all = false;
  bool json = false;
};

/// Throws UsageError if the options contradict each other, and another error if the work fails.
/// No thread may have been started yet.
void run(const Invocation& invocation);

}  // namespace telemat::cli
