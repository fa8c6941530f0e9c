// What the planner learns of a program as a whole, before it plans any node.
#pragma once

#include <vector>

#include "core/program.h"

namespace telemat {

/// A value of a program. Only those that are live have the other fields.
struct GraphValue {
  bool live = false;                    ///< An output needs it, and no earlier node repeats it.
  std::vector<std::size_t> operands{};  ///< All live.
  bool output = false;
  bool sharded = false;  ///< Every output of it is to be sharded.
  bool shared = false;   ///< Unless it is stored, more than one kernel would compute it.
};

struct Graph {
  std::vector<GraphValue> values;    ///< By number.
  std::vector<std::size_t> outputs;  ///< The live value for each of the program's.
};

/// Drops dead nodes and merges repeated ones. Equal bare numbers make repeats only of results that
/// are stored: within a kernel they stay apart, so that its code does not depend on their values.
Graph analyse(const Program& program);

}  // namespace telemat
