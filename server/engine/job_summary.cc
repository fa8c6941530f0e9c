#include "server/engine/job_summary.h"

namespace telemat {
namespace {

constexpr std::size_t kMostNodesInASummary = 4;

}  // namespace

std::string summary_of(const JobRecord& job) {
  const std::vector<Output>& outputs = job.program.outputs;
  return summary_of(*job.recipe, job.program.explain,
                    outputs.empty() ? Destination{} : outputs[0].destination);
}

std::string summary_of(const Recipe& recipe, bool explain, const Destination& first_output) {
  const Program& program = recipe.program;
  std::string text = explain ? "explain " : "";
  const std::size_t shown = std::min(program.nodes.size(), kMostNodesInASummary);
  if (shown == 0) text += "no operation";
  for (std::size_t i = 0; i < shown; ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", operation_name(program.nodes[i].operation));
  }
  if (program.nodes.size() > shown) {
    absl::StrAppend(&text, " and ", program.nodes.size() - shown, " more");
  }
  if (program.outputs.empty()) return text;
  const Output& first = program.outputs[0];
  absl::StrAppend(&text, " -> ", to_string(recipe.types[first.value].tensor));
  if (const auto* write = std::get_if<NameWrite>(&first_output)) {
    absl::StrAppend(&text, " as ", quote(write->name));
  } else if (const auto* id = std::get_if<LeasedId>(&first_output)) {
    absl::StrAppend(&text, " as id ", id->id);
  }
  if (program.outputs.size() > 1) {
    absl::StrAppend(&text, " and ", program.outputs.size() - 1, " more");
  }
  return text;
}

}  // namespace telemat
