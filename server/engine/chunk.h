#pragma once

#include "server/engine/loop.h"
#include "server/scheduler/transfers.h"

namespace telemat {

/// Pinned memory that a caller of the engine may fill or read.
using Chunk = Guarded<Staging>;

/// Adapts a caller's completion to one that the scheduler may call within a turn.
inline Completion<Transfers::Chunk> lend_chunk(Loop& loop, Completion<Chunk> done) {
  return [&loop, done = std::move(done)](StatusOr<Transfers::Chunk> staging) {
    if (!staging.ok()) return loop.complete(done, staging.status());
    loop.complete(done, loop.guard(*std::move(staging)));
  };
}

}  // namespace telemat
