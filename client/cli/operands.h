#pragma once

#include <map>
#include <optional>
#include <string>

#include "client/cli/inputs.h"
#include "client/cli/stopwatch.h"
#include "telemat/client.h"

namespace telemat::cli {

/// Where a result goes.
struct OutputOptions {
  std::optional<std::string> word{};  ///< With none, it is printed.
  std::string format{};               ///< For a file; see parse_output.
  // For a name.
  PutOptions put{};
  bool detach = false;                                 ///< Submit the job, and print its id.
  std::optional<std::chrono::milliseconds> timeout{};  ///< For a job that is submitted.
};

/// Turns the command's words into tensors and back. A word is a file, "-" or "@name".
class Operands {
 public:
  /// All three must outlive it.
  Operands(const Client& client, Inputs& inputs, Stopwatch& stopwatch)
      : client_(client), inputs_(inputs), stopwatch_(stopwatch) {}

  Tensor read(const std::string& word);

  void write(const Tensor& tensor, const OutputOptions& output) const;

  /// Computes the tensors with one job, and prints each below its label, if there are labels.
  void print(std::span<const Tensor> tensors, std::span<const std::string> labels = {}) const;

 private:
  void store(const Tensor& tensor, const OutputOptions& output) const;

  const Client& client_;
  Inputs& inputs_;
  Stopwatch& stopwatch_;
  std::map<std::string, Tensor> known_;
};

}  // namespace telemat::cli
