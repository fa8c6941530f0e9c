#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/program.h"
#include "telemat/client.h"

namespace grpc {
class Channel;
}
namespace google::protobuf {
class MessageLite;
}

namespace telemat::detail {

/// What one call needs besides its messages.
struct CallOptions {
  std::stop_token stop{};
  std::optional<std::chrono::milliseconds> deadline{};  ///< The client's, if not set.
};

/// The channels to one server: one for short calls, so that they never queue behind bulk data,
/// and several for transfers. Thread-safe. Every method waits for its calls to end.
class Connection {
 public:
  using Message = google::protobuf::MessageLite;

  Connection(std::string address, const ClientOptions& options);

  const std::string& address() const { return address_; }

  /// `method` is such as "ComputeService/Execute".
  Status call(const char* method, const Message& request, Message& response,
              const CallOptions& options = {}) const;

  /// gRPC has let go of `bytes` when this returns.
  Status upload(const LeasedId& id, const TensorType& type, std::span<const std::byte> bytes,
                const Placement& placement, const std::stop_token& stop) const;

  /// `out` has the tensor's size.
  Status download(const LeasedId& id, std::span<std::byte> out, const std::stop_token& stop) const;

 private:
  friend class Stream;

  std::size_t stripes_for(std::size_t size_bytes) const;

  std::string address_;
  std::optional<std::chrono::milliseconds> deadline_;
  std::size_t chunk_bytes_;
  std::shared_ptr<grpc::Channel> control_;
  std::vector<std::shared_ptr<grpc::Channel>> bulk_;
};

}  // namespace telemat::detail
