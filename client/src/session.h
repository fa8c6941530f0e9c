#pragma once

#include <deque>
#include <future>
#include <memory>
#include <mutex>

#include "client/src/shipment.h"

namespace telemat::detail {

/// What a job stored under a name, if anything.
struct Written {
  std::uint64_t generation = 0;
  std::vector<Shard> shards{};
};

/// What a Client and its tensors share. Thread-safe. No lock is held while a job runs.
class Session {
 public:
  Session(const std::string& address, ClientOptions options);

  const Connection& connection() const { return *connection_; }

  StatusOr<VertexRef> upload(const TensorType& type, std::span<const std::byte> bytes,
                             const Placement& placement);

  /// To be called on each newly recorded vertex, once it has its handle. If the recording has grown
  /// long or holds much of the server's memory, sends it or part of it.
  Status send_if_due(const VertexRef& vertex);

  /// Runs one job for all the targets and waits.
  /// After a failure the recording is as it was, and can be sent again.
  StatusOr<Written> run(std::span<const Target> targets, DeviceChoice device,
                        const std::stop_token& stop);

  /// Asks how the server would run the job that `run` would send first.
  StatusOr<Explanation> explain(std::span<const Target> targets, DeviceChoice device);

  /// Sends a job that keeps `vertices`, without waiting for it.
  Status eval(const std::vector<VertexRef>& vertices, DeviceChoice device);

  /// Waits for the unanswered jobs that read a name, so that a later write cannot overtake them.
  void await_name_readers();

 private:
  StatusOr<std::shared_ptr<Lease>> lease(const std::stop_token& stop);
  /// Calls `attempt`, and once more under a new lease if the present one turns out to be gone.
  Status with_lease(const std::stop_token& stop,
                    const std::function<Status(const std::shared_ptr<Lease>&)>& attempt);
  StatusOr<Written> execute(const Shipment& shipment, Lease& lease,
                            const std::stop_token& stop) const;
  StatusOr<Written> deliver(const Shipment& shipment, Lease& lease,
                            const std::stop_token& stop) const;

  const ClientOptions options_;
  const std::shared_ptr<const Connection> connection_;
  std::mutex lease_mutex_;
  std::shared_ptr<Lease> lease_;
  std::mutex mutex_;  ///< For the graph and `unanswered_`.
  std::vector<std::shared_future<Status>> name_readers_;
  std::deque<std::future<void>> unanswered_;  ///< Their threads use the members above.
};

}  // namespace telemat::detail
