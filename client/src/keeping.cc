#include "client/src/keeping.h"

#include <algorithm>

namespace telemat::detail {
namespace {

bool is_constant(const Operation& operation) {
  return std::holds_alternative<Full>(operation) || std::holds_alternative<Eye>(operation) ||
         std::holds_alternative<Arange>(operation);
}

/// Such a value costs nothing to read through again, and a whole copy to keep.
bool is_free(const Operation& operation) { return is_view(operation) || is_constant(operation); }

}  // namespace

std::size_t input_bytes(const Subgraph& graph) {
  std::size_t inputs = 0;
  std::size_t constants = 0;
  for (const VertexRef& vertex : graph) {
    const Recorded* recorded = vertex->recorded();
    if (recorded == nullptr || std::holds_alternative<Random>(recorded->operation)) {
      inputs += vertex->size_bytes;
    } else if (is_constant(recorded->operation)) {
      constants += vertex->size_bytes;
    }
  }
  // The cap stops a mask such as `eye` from making room for the huge matrix that it masks.
  return inputs + std::min(constants, kModestBytes);
}

bool may_keep(const Vertex& vertex, std::size_t most_bytes) {
  const Operation& operation = vertex.recorded()->operation;
  // The results of topk are built in any case, and dear to compute again.
  if (std::holds_alternative<TopK>(operation)) return true;
  return !is_free(operation) && vertex.size_bytes <= most_bytes;
}

PerValue<Fate> decide_fates(const Subgraph& graph, std::span<const VertexRef> asked) {
  struct Uses {
    std::size_t inside = 0;
    bool shown = false;  ///< By a view that can be read later.
  };
  PerValue<Uses> uses(graph.size());
  PerValue<Fate> fates(graph.size());
  for (const VertexRef& vertex : asked) fates[graph.position(vertex)].kept = true;
  const std::size_t most_bytes = input_bytes(graph);
  for (std::size_t at = graph.size(); at-- > 0;) {
    const Vertex& vertex = *graph[at];
    const Recorded* recorded = vertex.recorded();
    if (recorded == nullptr) continue;
    const bool wanted = vertex.has_handle || vertex.users > uses[at].inside || uses[at].shown;
    Fate& fate = fates[at];
    fate.kept |= wanted && may_keep(vertex, most_bytes);
    const bool stays_recorded = !fate.kept && (wanted || fate.needed);
    for (const VertexRef& operand : recorded->operands) {
      const std::size_t from = graph.position(operand);
      ++uses[from].inside;
      uses[from].shown |= stays_recorded && wanted && is_free(recorded->operation);
      fates[from].needed |= stays_recorded;
    }
  }
  return fates;
}

}  // namespace telemat::detail
