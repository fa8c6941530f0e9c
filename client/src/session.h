#pragma once

#include <memory>
#include <mutex>

#include "client/src/courier.h"
#include "client/src/late_readers.h"
#include "client/src/pipeline.h"
#include "client/src/retry.h"
#include "client/src/shipment.h"

namespace telemat::detail {

/// Why one of the shipment's ids is of no use, if that is known: its lease is gone, or the
/// unawaited job that was to write it has failed.
Status failure_of_inputs(const Shipment& shipment);

/// A bool in a tensor may be any byte, which a C++ bool may not.
void normalize_bools(std::span<const Target> targets);

/// A vertex that holds the elements itself.
VertexRef copy_of(const TensorType& type, std::span<const std::byte> bytes);

struct SendOptions {
  std::stop_token stop{};
  Time deadline = Time::max();  ///< With Time::max(), the client's from now.
  AnswerListener* listener = nullptr;
  bool lasting = false;  ///< As in Ticket.
};

/// What a Client and its tensors share. Thread-safe. No lock is held while a job runs.
class Session {
 public:
  Session(const std::string& address, ClientOptions options);

  const Connection& connection() const { return *connection_; }
  bool spreads_jobs() const { return !pool_.empty(); }
  std::stop_token closing() const { return closing_.get_token(); }
  Pipeline& pipeline() { return pipeline_; }
  LateReaders& late_readers() { return late_readers_; }

  StatusOr<VertexRef> upload(const TensorType& type, std::span<const std::byte> bytes,
                             const Placement& placement);

  StatusOr<HostBlock> allocate(std::size_t size_bytes);

  /// To be called on each newly recorded vertex, once it has its handle. If the recording has grown
  /// long or holds much of the server's memory, sends it or part of it.
  Status send_if_due(const VertexRef& vertex);

  /// Runs one job for all the targets and waits. It tries again where that is safe, and `earlier`
  /// is a first try that has failed. After a failure the recording is as it was.
  StatusOr<Written> run(std::span<const Target> targets, const JobOptions& options,
                        const std::stop_token& stop, Keeping keeping = Keeping::kUseful,
                        const Ticket* earlier = nullptr);

  /// Has the server accept a job for a target that is a name, once all its inputs are whole.
  StatusOr<JobInfo> submit(const Target& target, const JobOptions& options,
                           std::optional<std::chrono::milliseconds> timeout);

  /// Asks how the server would run the job that `run` would send first.
  StatusOr<Explanation> explain(std::span<const Target> targets, const JobOptions& options);

  /// Sends a job that keeps `vertices`, without waiting for it.
  Status eval(const std::vector<VertexRef>& vertices, const JobOptions& options);

  /// Cancels the jobs, ends the lease, and refuses to begin others.
  void close();

  // The steps of a job.

  /// Under the present lease, if there is one.
  Shipment pack_now(std::span<const Target> targets, const JobOptions& options, Keeping keeping);
  /// `program` is the shipment's, or part of it. Unless the job writes ids without waiting, the
  /// shipment must live until the ticket is done.
  TicketRef send(const Shipment& shipment, const Program& program, Pipeline::Sending sending,
                 const SendOptions& options);
  /// Fills the shipment's replies, and takes the values that the client keeps.
  Status unpack(const Shipment& shipment, Answer& answer);
  /// Lets later jobs use the values that the shipment keeps on the server. `writer` is its job, if
  /// that has been submitted but may yet fail.
  void settle(const Shipment& shipment, const TicketRef& writer = nullptr);

 private:
  /// What is left to try after a failure.
  struct Remedies {
    Retry retry;
    bool new_lease = true;
    bool releasing_first = false;
    bool waiting_for_jobs = true;
  };

  StatusOr<std::shared_ptr<Lease>> lease(const std::stop_token& stop);
  std::shared_ptr<Lease> present_lease();
  /// Asks whether the lease is still there, unless no call of the pipeline has ended since it did.
  Status check_lease();
  /// Opens a lease if the shipment needs one.
  StatusOr<Shipment> prepare(std::span<const Target> targets, const JobOptions& options,
                             Keeping keeping, Remedies& remedies, const std::stop_token& stop);
  void before_uploads(const Lease& lease, Remedies& remedies);
  /// Whether something has been done about the failure that makes another try worthwhile. If not,
  /// `failure` is left as the error to report.
  bool remedy(Status& failure, const std::shared_ptr<Lease>& lease, bool had_uploads,
              Remedies& remedies, const std::stop_token& stop);
  /// Waits until the unawaited jobs that write the shipment's inputs have ended.
  Status await_inputs(const Shipment& shipment);
  StatusOr<JobInfo> submit_once(const Shipment& shipment, const std::string& id,
                                std::optional<std::chrono::milliseconds> timeout);

  const ClientOptions options_;
  const std::shared_ptr<const Connection> connection_;
  const ServerPool pool_;
  const std::shared_ptr<RetiredIds> retired_ = std::make_shared<RetiredIds>();
  std::mutex mutex_;  ///< For the graph.
  std::mutex lease_mutex_;
  std::shared_ptr<Lease> lease_;  ///< Written under both locks.
  bool closed_ = false;           ///< Guarded by `mutex_`.
  std::stop_source closing_;
  std::atomic<std::uint64_t> breaks_checked_ = UINT64_MAX;
  LateReaders late_readers_;
  Courier courier_;
  Pipeline pipeline_;  ///< Last, so that its jobs end before the lease does.
};

}  // namespace telemat::detail
