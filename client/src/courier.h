// Moves the bytes of large tensors, by the fastest way that works.
#pragma once

#include <memory>
#include <span>
#include <stop_token>

#include "client/src/shipment.h"

namespace telemat::detail {

/// The job of a shipment, as a call that can be made more than once.
class JobCall {
 public:
  enum class Outputs : std::uint8_t { kAll, kRepliesOnly };

  virtual ~JobCall() = default;
  /// Puts the job on the wire, where it needs nothing more of this thread to reach the server.
  virtual void send(Outputs outputs) = 0;
  /// Waits for the answer to the last `send`, and fills the shipment's replies. Any thread may.
  virtual Status await(const std::stop_token& stop) = 0;
};

/// Whether a result is to take the memory of a borrowed operand.
bool overwrites_an_upload(const Shipment& shipment);

/// Thread-safe. When a method returns, nothing uses the caller's memory any more.
class Courier {
 public:
  Courier(std::shared_ptr<const Connection> connection, const ClientOptions& options);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  ~Courier();

  Status upload(const Shipment::Upload& upload, const std::stop_token& stop);

  /// Runs a shipment's uploads, its job and its downloads side by side. `job` is null if it has
  /// none. `job_succeeded` is set once that is known, even if a download fails afterwards.
  Status deliver(const Shipment& shipment, JobCall* job, bool& job_succeeded,
                 const std::stop_token& stop);

  /// `lease` is null if none could be had, and the memory is then not shared.
  StatusOr<HostBlock> allocate(const std::shared_ptr<Lease>& lease, std::size_t size_bytes);

 private:
  class Parts;

  const std::unique_ptr<Parts> parts_;
};

}  // namespace telemat::detail
