#pragma once

namespace telemat {

/// For how long some queued work has been watched without moving, and may be beyond the usual
/// limit. Its owner starts it afresh whenever a part of that work finishes.
struct Stall {
  double seconds = 0;
  double grace_seconds = 0;
};

}  // namespace telemat
