// Which of a job's values stay on the server. Everything here needs the session's lock.
#pragma once

#include <span>

#include "client/src/graph.h"

namespace telemat::detail {

/// Below this size, memory on the server is not worth an extra job or a long recording.
inline constexpr std::size_t kModestBytes = std::size_t{64} << 20;

/// The size of a job's inputs together. Random numbers count, and up to kModestBytes of constants.
std::size_t input_bytes(const Subgraph& graph);

/// Whether a recorded value may be kept unasked, if `most_bytes` is the limit on its size.
bool may_keep(const Vertex& vertex, std::size_t most_bytes);

/// What becomes of one value after a job.
struct Fate {
  bool kept = false;
  bool needed = false;  ///< An operation that stays recorded still leads to it.
};

/// By position in `graph`. The values in `asked` are kept whatever they are, and others if a handle
/// or another recording could read them later.
PerValue<Fate> decide_fates(const Subgraph& graph, std::span<const VertexRef> asked);

}  // namespace telemat::detail
