#include "client/src/backlog.h"

#include <algorithm>

#include "client/src/keeping.h"

namespace telemat::detail {
namespace {

/// A recording sends itself at between this many operations and twice as many.
constexpr std::size_t kLongRecording = 256;
/// A little under the most nodes that a server takes in one program.
constexpr std::size_t kLongestRecording = 4000;
/// A recording also sends itself once it pins this many times the bytes that sending would keep.
constexpr std::size_t kMostPinnedRatio = 8;

bool pins_too_much(std::size_t pinned_bytes, std::size_t result_bytes) {
  return pinned_bytes > std::max(kModestBytes, kMostPinnedRatio * result_bytes);
}

/// Too high if operands share work, or have been sent since they were recorded.
Backlog estimate(const Recorded& recorded) {
  Backlog backlog{.operations = recorded.twin.expired() ? 1U : 2U, .review_at = 2 * kLongRecording};
  for (const VertexRef& operand : recorded.operands) {
    backlog.operations += operand->backlog.operations;
    backlog.review_at = std::max(backlog.review_at, operand->backlog.review_at);
    backlog.pinned_bytes += operand->backlog.pinned_bytes + operand->size_bytes;
  }
  return backlog;
}

/// The recorded values nearest to a root that are fit to be built.
struct Frontier {
  Batch values;
  std::size_t size_bytes = 0;
  std::size_t operations_left = 0;  ///< Those from them to the root: views, constants, huge values.
};

Frontier frontier_of(const Subgraph& graph, const VertexRef& root, bool skip_root) {
  const std::size_t most_bytes = std::max(input_bytes(graph), kModestBytes);
  Frontier frontier;
  std::vector<bool> reached(graph.size());
  reached[graph.position(root)] = true;
  for (std::size_t at = graph.size(); at-- > 0;) {
    const VertexRef& vertex = graph[at];
    if (!reached[at] || vertex->recorded() == nullptr) continue;
    if (may_keep(*vertex, most_bytes) && !(skip_root && vertex == root)) {
      frontier.values.push_back(vertex);
      frontier.size_bytes += vertex->size_bytes;
      continue;
    }
    ++frontier.operations_left;
    for (const VertexRef& operand : vertex->recorded()->operands) {
      reached[graph.position(operand)] = true;
    }
  }
  return frontier;
}

/// The bytes on the server that no handle names and that `graph` would let go of once `sent` is.
std::size_t pinned_bytes(const Subgraph& graph, const Batch& sent) {
  const PerValue<Fate> fates = decide_fates(graph, sent);
  std::size_t bytes = 0;
  for (std::size_t at = 0; at < graph.size(); ++at) {
    const Vertex& vertex = *graph[at];
    if (std::holds_alternative<RemoteRef>(vertex.source) && !vertex.has_handle &&
        !fates[at].needed) {
      bytes += vertex.size_bytes;
    }
  }
  return bytes;
}

std::vector<Batch> in_batches(const std::vector<VertexRef>& values) {
  std::vector<Batch> batches;
  std::size_t operations = 0;
  for (const VertexRef& value : values) {
    if (value->recorded() == nullptr) continue;
    if (batches.empty() || operations + value->backlog.operations > kLongestRecording) {
      batches.emplace_back();
      operations = 0;
    }
    batches.back().push_back(value);
    operations += value->backlog.operations;
  }
  return batches;
}

Backlog reviewed(std::size_t operations, std::size_t pinned_bytes = 0) {
  return {operations, std::min(operations + kLongRecording, kLongestRecording), pinned_bytes};
}

}  // namespace

std::vector<Batch> due_jobs(const VertexRef& vertex) {
  const Recorded* recorded = vertex->recorded();
  if (recorded == nullptr) return {};
  Backlog& backlog = vertex->backlog = estimate(*recorded);
  if (backlog.operations < backlog.review_at &&
      !pins_too_much(backlog.pinned_bytes, vertex->size_bytes)) {
    return {};
  }

  const Subgraph graph({&vertex, 1});
  const std::size_t operations = std::ranges::count_if(
      graph, [](const VertexRef& each) { return each->recorded() != nullptr; });
  const bool too_long = operations > kLongestRecording;
  Frontier frontier = frontier_of(graph, vertex, too_long);
  if (frontier.operations_left > kLongestRecording) {
    // No program could hold it, so what has been put off must be built after all.
    backlog = reviewed(1);
    return in_batches(recorded->operands);
  }
  if (too_long) {
    backlog = reviewed(frontier.operations_left);
    return in_batches(frontier.values);
  }
  const std::size_t pinned = pinned_bytes(graph, frontier.values);
  if (operations - frontier.operations_left < kLongRecording &&
      !pins_too_much(pinned, frontier.size_bytes)) {
    backlog = reviewed(operations, pinned);
    return {};
  }
  // The root's own estimate must stand if it is sent, in case that fails.
  backlog = reviewed(frontier.operations_left == 0 ? operations : frontier.operations_left);
  return {std::move(frontier.values)};
}

}  // namespace telemat::detail
