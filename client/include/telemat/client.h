// The telemat client. This is the one header to include.
#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "telemat/array.h"
#include "telemat/error.h"
#include "telemat/explanation.h"
#include "telemat/job.h"
#include "telemat/operations.h"
#include "telemat/shared_array.h"
#include "telemat/status.h"
#include "telemat/tensor.h"

namespace telemat {

namespace detail {
class Session;
struct JobOptions;
}  // namespace detail

/// How far the transfers of one call have come.
struct Progress {
  std::uint64_t sent_bytes = 0;
  std::uint64_t total_send_bytes = 0;
  std::uint64_t received_bytes = 0;
  std::uint64_t total_receive_bytes = 0;
};

/// The paths of PEM files, which the Client's constructor reads.
struct TlsOptions {
  /// The authorities that may vouch for the server. The system's, if this is empty.
  std::string ca_file{};
  /// For a server that asks for a client's certificate. Give both or neither.
  std::string cert_file{};
  std::string key_file{};
  /// The name that a server's certificate must hold. The host in its address, if this is empty.
  std::string server_name{};
};

struct ClientOptions {
  /// Goes with every call, unless it is empty. Without `tls`, anyone on the way can read it.
  std::string token{};
  /// If set, every connection uses TLS.
  std::optional<TlsOptions> tls{};
  /// The longest that one job or call may take, second tries included. No limit by default.
  std::optional<std::chrono::milliseconds> deadline{};
  /// How long the server keeps this client's tensors after it last hears from it.
  std::chrono::milliseconds lease_ttl = std::chrono::seconds{60};
  /// The most connections that a large transfer is spread over; 0 picks by the processor count.
  int connections = 0;
  /// The most bytes in a message of a transfer, from 4 KiB to 2 MiB; 0 picks.
  std::size_t chunk_bytes = 0;
  /// Obey `grpc_proxy`, `https_proxy` and `http_proxy`.
  bool use_proxy = false;
  /// Move large tensors through shared memory if the server is on this host.
  bool use_shared_memory = true;
  /// For how long a call that is safe to repeat is tried again after its server has gone away.
  std::chrono::milliseconds resume_timeout = std::chrono::seconds{10};
  /// Called after each job that succeeds, on any thread. It must not throw or use the client.
  std::function<void(const JobReport&)> on_job{};
  /// Called as a call's uploads and downloads go on, and when they are whole: on any thread, but
  /// one at a time for each call. It must not throw or use the client.
  std::function<void(const Progress&)> on_progress{};
  /// Let a recording send itself once it is long or holds much of the server's memory. Without
  /// this, no job runs until a result is asked for, and one of too many operations is refused.
  bool send_long_recordings = true;
};

struct UploadOptions {
  /// Split the tensor by rows across the server's devices.
  bool shard = false;
};

struct PutOptions {
  /// Fail unless the name is at this generation; 0 means that it must not exist.
  std::optional<std::uint64_t> if_generation{};
  /// Split the tensor by rows across the server's devices, unless it is split so already.
  bool shard = false;
  /// Keep it across restarts of the server. A name that is durable stays so when it is replaced.
  bool durable = false;
};

struct SubmitOptions {
  PutOptions put{};
  /// The job fails unless it ends this soon after it is accepted. No limit by default.
  std::optional<std::chrono::milliseconds> timeout{};
};

struct JobsOptions {
  /// List every tenant's jobs. That is for admins.
  bool all_tenants = false;
};

struct EyeOptions {
  std::optional<std::int64_t> columns{};  ///< As many as the rows by default.
  std::int64_t diagonal = 0;              ///< Positive is above the main one.
  DType dtype = DType::kFloat64;
};

/// A connection to a server, made on first use. Safe to share between threads; copies share it.
/// Every method throws Error on failure. A child of fork must make its own.
class Client {
 public:
  /// `address` is HOST:PORT. With several, joined by commas, or with "dns:///NAME:PORT", jobs that
  /// need nothing on a server are spread over them all; everything else goes to the first.
  /// Throws if the token or the files for TLS cannot be used.
  explicit Client(const std::string& address, ClientOptions options = {});

  /// A copy of this client whose methods upload to one device and run their jobs there. The two
  /// share their tensors. A tensor's own methods, such as `get`, leave the choice to the server.
  Client on_device(std::uint32_t device) const;

  /// A copy of this client whose jobs the server may merge with others that run the same program
  /// against the same tensors, which may change the last bits of their sums. Such a job keeps
  /// nothing on the server that it is not asked to.
  Client batchable() const;

  /// A copy of this client whose methods run their jobs at `priority`, from -100 to 100; the
  /// default is 0. Among one tenant's jobs, a higher one gets memory and device time first.
  Client with_priority(int priority) const;

  /// Zeroed memory that a server on this host copies to and from with no step in between, when a
  /// span of it is uploaded, borrowed or filled. Otherwise it is ordinary memory. A call that is
  /// cancelled or out of time waits, without limit, until the server has let go of it.
  template <Element T>
  SharedArray<T> allocate(std::size_t count) const {
    return {allocate_bytes(count, sizeof(T)), count};
  }

  /// A tensor with these row-major elements. The span is not used after this returns.
  template <Element T, std::size_t kExtent>
  Tensor upload(std::span<T, kExtent> values, Shape shape,
                const UploadOptions& options = {}) const {
    return upload_bytes(std::as_bytes(values), {dtype_of<T>, std::move(shape)}, options);
  }
  Tensor upload_bytes(std::span<const std::byte> bytes, const TensorType& type,
                      const UploadOptions& options = {}) const;

  /// Like `upload`, but the elements are sent with the first job that uses them, and a long
  /// job starts on the first rows. They must stay alive and unchanged until such a job has
  /// succeeded.
  template <Element T, std::size_t kExtent>
  Tensor borrow(std::span<T, kExtent> values, Shape shape,
                const UploadOptions& options = {}) const {
    return borrow_bytes(std::as_bytes(values), {dtype_of<T>, std::move(shape)}, options);
  }
  Tensor borrow_bytes(std::span<const std::byte> bytes, const TensorType& type,
                      const UploadOptions& options = {}) const;

  // These are recorded like any operation, and the elements are made on the server.

  /// `value` everywhere. By default the type is a tensor's own, or bool, int64 or float64.
  Tensor full(Shape shape, Operand value, std::optional<DType> dtype = {}) const;
  Tensor zeros(Shape shape, DType dtype = DType::kFloat64) const;
  Tensor ones(Shape shape, DType dtype = DType::kFloat64) const;
  /// A matrix with ones on a diagonal and zeros elsewhere.
  Tensor eye(std::int64_t rows, const EyeOptions& options = {}) const;
  /// From `start` (or 0) up to but not including `stop`. All three must be bare numbers. By default
  /// the type is int64 if all are integers, and otherwise float64.
  Tensor arange(Operand stop) const;
  Tensor arange(Operand start, Operand stop, Operand step = 1,
                std::optional<DType> dtype = {}) const;
  /// Floats from [0, 1). They depend only on the seed, the type and their row-major position.
  Tensor uniform(Shape shape, std::uint64_t seed, DType dtype = DType::kFloat64) const;
  /// The same, from the standard normal distribution.
  Tensor normal(Shape shape, std::uint64_t seed, DType dtype = DType::kFloat64) const;

  /// The tensor stored under `name`. Each job reads the value that the name has when the job is
  /// accepted, and fails if its type or shape has changed, or it is not at `generation`.
  Tensor named(const std::string& name, std::optional<std::uint64_t> generation = {}) const;

  /// Computes `tensor` if need be and stores it under `name`, for any client of this tenant
  /// to use. Throws OUTCOME_UNKNOWN if it cannot tell whether the name was written.
  TensorInfo put(const std::string& name, const Tensor& tensor,
                 const PutOptions& options = {}) const;
  TensorInfo info(const std::string& name) const;
  /// Only an admin may name another `tenant`.
  std::vector<TensorInfo> list(const std::string& prefix = "",
                               const std::string& tenant = "") const;
  void remove(const std::string& name, std::optional<std::uint64_t> if_generation = {}) const;

  /// Like `put`, but returns once the server has the job and all its operands. The job then needs
  /// nothing more of this process.
  JobInfo submit(const std::string& name, const Tensor& tensor,
                 const SubmitOptions& options = {}) const;
  /// Returns when the job has ended, well or badly, or as it is once `timeout` has passed.
  JobInfo wait_job(const std::string& id,
                   std::optional<std::chrono::milliseconds> timeout = {}) const;
  /// Returns when the job has ended; its state says whether the cancel was in time. Only an admin
  /// may name another `tenant`.
  JobInfo cancel_job(const std::string& id, const std::string& tenant = "") const;
  /// The jobs that have not ended, however they were sent, and recently submitted ones that have.
  /// Oldest first.
  std::vector<JobInfo> jobs(const JobsOptions& options = {}) const;

  /// Fetches several results with one job: `auto [x, y] = gpu.get(a, b)`.
  std::vector<Array> get(std::span<const Tensor> tensors) const;
  template <std::same_as<Tensor>... Tensors>
  std::array<Array, sizeof...(Tensors)> get(const Tensors&... tensors) const {
    std::vector<Array> arrays = get(std::vector<Tensor>{tensors...});
    auto next = [at = arrays.begin()](const Tensor&) mutable { return std::move(*at++); };
    return {next(tensors)...};
  }

  /// The same without waiting, unless very many jobs are unanswered.
  Future<std::vector<Array>> get_async(std::span<const Tensor> tensors) const;
  template <std::same_as<Tensor>... Tensors>
  Future<std::vector<Array>> get_async(const Tensors&... tensors) const {
    const std::array<Tensor, sizeof...(Tensors)> all{tensors...};
    return get_async(std::span<const Tensor>{all});
  }

  /// Sends the recorded work for these tensors without waiting, and keeps them on the server.
  /// If the job fails, whatever uses them throws its error. It does wait if borrowed elements must
  /// be sent, or many such jobs are still unanswered.
  void eval(std::span<const Tensor> tensors) const;
  template <std::same_as<Tensor>... Tensors>
  void eval(const Tensors&... tensors) const {
    eval(std::vector<Tensor>{tensors...});
  }

  /// Like `eval`, but returns once the tensors have been computed.
  void wait(std::span<const Tensor> tensors) const;
  template <std::same_as<Tensor>... Tensors>
  void wait(const Tensors&... tensors) const {
    wait(std::vector<Tensor>{tensors...});
  }

  /// How the server would run the job that `get` would send now. Nothing is run, uploaded or kept.
  /// It is empty if `get` would need no job.
  Explanation explain(std::span<const Tensor> tensors) const;
  template <std::same_as<Tensor>... Tensors>
  Explanation explain(const Tensors&... tensors) const {
    return explain(std::vector<Tensor>{tensors...});
  }
  /// The same for the job that `put` would send.
  Explanation explain_put(const std::string& name, const Tensor& tensor,
                          const PutOptions& options = {}) const;

  ServerStatus status() const;
  /// Calls `show` on this thread with the status, at once and after each `interval` (100 ms to an
  /// hour), until it returns false. Another thread can end it by `stop` or by `close`. It waits
  /// `resume_timeout` for a server that has gone, and `deadline` does not limit it.
  void watch_status(const std::function<bool(const ServerStatus&)>& show,
                    std::chrono::milliseconds interval = std::chrono::seconds{1},
                    const std::stop_token& stop = {}) const;

  /// For a program that must stop at once: cancels the jobs that this client and its copies have
  /// under way, except submitted ones, and frees its tensors. Later jobs throw CANCELLED.
  void close() const;

 private:
  detail::JobOptions job_options() const;
  detail::HostBlock allocate_bytes(std::size_t count, std::size_t element_bytes) const;

  std::shared_ptr<detail::Session> session_;
  std::optional<std::uint32_t> device_;
  bool batchable_ = false;
  int priority_ = 0;
};

/// Sets gRPC and the memory allocator up for the lowest latency and fastest transfers. The
/// settings hold for the whole process, so the library never applies them by itself. Call this
/// first in `main`, before any thread starts or gRPC is used.
void tune_process();

}  // namespace telemat
