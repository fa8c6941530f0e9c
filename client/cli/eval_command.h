// `telemat eval`, from its words to its output.
#pragma once

#include <string>
#include <vector>

#include "client/cli/operands.h"

namespace telemat::cli {

struct EvalOptions {
  std::string expression{};
  std::vector<std::string> bindings{};  ///< Each is NAME=OPERAND.
  bool explain = false;
};

/// Throws UsageError if the expression or a binding is wrong, and another error if the operands or
/// the job are at fault. To explain, the client must not send long recordings.
void run_eval(const Client& client, Operands& operands, const EvalOptions& options,
              const OutputOptions& output);

}  // namespace telemat::cli
