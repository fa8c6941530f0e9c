// Turns part of the recorded graph into one job.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "client/src/graph.h"

namespace telemat::detail {

/// An operand up to this size rides inline with its job.
inline constexpr std::size_t kLargestInlineOperand = std::size_t{64} << 10;
/// The most that a job's inline operands come to.
inline constexpr std::size_t kInlineOperandBudget = std::size_t{2} << 20;

/// What a Client says about each of its jobs.
struct JobOptions {
  std::optional<std::uint32_t> device{};
  bool batchable = false;
  int priority = 0;
  bool may_spread = false;  ///< There are several servers.
};

struct Keep {};

struct Fetch {
  std::span<std::byte> out{};  ///< Of the value's size, or empty for a job that will not run.
};

/// A value, and what is wanted of it: its bytes there, a place on the server, or a name.
struct Target {
  VertexRef vertex;
  std::variant<Fetch, Keep, NameWrite> want;
  bool shard = false;  ///< For a name.
};

using Targets = absl::InlinedVector<Target, 2>;

struct Shipment {
  struct Upload {
    RemoteRef remote;
    InlineTensor tensor;
    Placement placement;
    const Vertex* vertex;
  };
  struct Download {
    RemoteRef remote;
    std::span<std::byte> out;
  };
  struct Kept {
    VertexRef vertex;
    RemoteRef remote;
    bool computed = false;  ///< The job computes it, and does not merely bring it.
  };

  Program program;                            ///< It has no outputs if there is nothing to compute.
  std::vector<std::span<std::byte>> replies;  ///< By output; empty unless the reply fills it.
  std::vector<Upload> uploads;                ///< To run alongside the job.
  std::vector<Download> downloads;            ///< To run after it.
  std::vector<VertexRef> used;  ///< The values that it reads by ids which others wrote.
  std::vector<Kept> kept;       ///< Where values are once it has succeeded.
  /// The values that the client will hold itself, and the outputs that bring them.
  absl::InlinedVector<std::pair<VertexRef, std::size_t>, 2> kept_here;
  std::shared_ptr<Lease> lease;
  bool lacks_lease = false;  ///< It needs new ids and was given no lease, so it is of no use.
  bool spread = false;  ///< It needs nothing on a server and leaves nothing, so any may run it.
  bool keeps_unasked = false;  ///< It keeps a computed value that no target asks it to.
};

inline bool has_transfers(const Shipment& shipment) {
  return !shipment.uploads.empty() || !shipment.downloads.empty();
}

/// What a job keeps on the server.
enum class Keeping : std::uint8_t {
  kUseful,
  kUnclaimed,  ///< What is useful, unless another such job is to keep it.
  kOnlyAsked,
};

/// Needs the session's lock. It changes no vertex's source. A fetch of a small value that the
/// client holds is filled at once. `lease` may be null.
Shipment pack(std::span<const Target> targets, const JobOptions& options, Keeping keeping,
              const std::shared_ptr<Lease>& lease);

}  // namespace telemat::detail
