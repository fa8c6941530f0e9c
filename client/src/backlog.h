// When a recording sends itself, and which part of it goes.
#pragma once

#include <vector>

#include "client/src/graph.h"

namespace telemat::detail {

/// The values that one job is to keep.
using Batch = std::vector<VertexRef>;

/// Works out the backlog of a vertex that has just been recorded and has its handle, and gives the
/// jobs to send now: usually none. Needs the session's lock.
std::vector<Batch> due_jobs(const VertexRef& vertex);

}  // namespace telemat::detail
