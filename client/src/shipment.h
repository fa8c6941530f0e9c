// Turns part of the recorded graph into one job.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "client/src/graph.h"

namespace telemat::detail {

/// An operand up to this size rides inline with its job.
inline constexpr std::size_t kLargestInlineOperand = std::size_t{64} << 10;

using DeviceChoice = std::optional<std::uint32_t>;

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

  Program program;                            ///< It has no outputs if there is nothing to compute.
  std::vector<std::span<std::byte>> replies;  ///< By output; empty unless the reply fills it.
  std::vector<Upload> uploads;                ///< To run alongside the job.
  std::vector<Download> downloads;            ///< To run after it.
  std::vector<RemoteRef> used;                ///< Ids that it reads and other jobs wrote.
  std::vector<std::pair<VertexRef, RemoteRef>> kept;  ///< Where values are once it has succeeded.
  bool keeps_unasked = false;  ///< It keeps a computed value that no target asks it to.
};

enum class Keeping : std::uint8_t { kUseful, kOnlyAsked };

/// Needs the session's lock. It changes no vertex.
Shipment pack(std::span<const Target> targets, DeviceChoice device, Keeping keeping,
              const std::shared_ptr<Lease>& lease);

}  // namespace telemat::detail
