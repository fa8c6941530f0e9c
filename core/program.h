// A job as plain values: what the client records and the server runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/operations.h"
#include "core/promotion.h"
#include "telemat/explanation.h"
#include "telemat/types.h"

namespace telemat {

/// A tensor that travels with a job. `owner` keeps `bytes` alive.
struct InlineTensor {
  TensorType type;
  std::span<const std::byte> bytes{};
  std::shared_ptr<const void> owner{};
};

struct LeasedId {
  std::string lease;
  std::uint64_t id = 0;
  auto operator<=>(const LeasedId&) const = default;
};

struct NamedId {
  std::string name;
  std::optional<std::uint64_t> generation{};
};

struct TensorRef {
  std::variant<LeasedId, NamedId> id;
  std::optional<TensorType> type{};  ///< What the client expects to find.
};

using Input = std::variant<InlineTensor, TensorRef, Scalar>;

struct Node {
  Operation operation;
  std::vector<std::size_t> operands;  ///< Value numbers: the inputs, then the nodes.
  bool operator==(const Node&) const = default;
};

struct Reply {
  bool as_numbers = false;
};

struct NameWrite {
  std::string name;
  std::optional<std::uint64_t> if_generation{};  ///< 0: the name must not exist.
  bool durable = false;
};

using Destination = std::variant<Reply, LeasedId, NameWrite>;

struct Output {
  std::size_t value = 0;
  Destination destination{};
  bool shard = false;  ///< For one that is kept.
};

struct Program {
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<Output> outputs;
  std::optional<std::uint32_t> device{};  ///< Where all of it must run.
  bool explain = false;                   ///< It is planned and described, and not run.
  bool batchable = false;                 ///< Merging it with others may change its last bits.
  int priority = 0;                       ///< Within kHighestPriority of 0.
};

inline constexpr int kHighestPriority = 100;

/// Where a client wants an upload. With neither set, the server chooses.
struct Placement {
  std::optional<std::uint32_t> device{};
  bool shard = false;

  bool chosen() const { return device || shard; }
};

struct JobResult {
  struct Item {
    InlineTensor tensor;  ///< Has bytes only for a Reply.
    std::uint64_t generation = 0;
    std::vector<Shard> shards{};  ///< Empty for a Reply.
    bool as_numbers = false;      ///< As its Reply asks.
    bool durable = false;
  };
  std::vector<Item> items;  ///< One for each output.
  JobReport report;
  std::optional<Explanation> explanation{};
};

/// Memory of a client on this host, which the devices can copy to and from. `owner` keeps it so,
/// and may be dropped on any thread and under any lock.
struct HostMemory {
  std::span<std::byte> bytes{};
  std::shared_ptr<const void> owner{};
};

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
  std::uint64_t end() const { return offset + size_bytes; }
  bool operator==(const ByteRange&) const = default;
};

}  // namespace telemat
