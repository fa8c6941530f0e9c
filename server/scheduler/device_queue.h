#pragma once

#include <list>
#include <memory>

#include "server/scheduler/job.h"
#include "server/scheduler/transfers.h"

namespace telemat {

/// How soon the scheduler has something to do if no request comes, from least to most urgent.
enum class Pace : std::uint8_t {
  kIdle,
  kCopying,  ///< Chunks are moving; nobody is waiting on any one of them.
  kWorking,  ///< Steps are running or kernels are compiling.
};

/// Pinned memory for each device.
struct PinnedSizes {
  std::size_t transfer_bytes = std::size_t{64} << 20;  ///< For each direction.
  std::size_t job_bytes = std::size_t{40} << 20;       ///< For inline operands and results.
};

/// One device's memory, jobs and transfers.
class DeviceQueue {
 public:
  static StatusOr<std::unique_ptr<DeviceQueue>> open(Device& device, std::size_t index,
                                                     const PinnedSizes& pinned);

  DeviceQueue(Device& device, std::size_t index, StagingPool uploads, StagingPool downloads,
              StagingPool inlined);
  DeviceQueue(const DeviceQueue&) = delete;
  DeviceQueue& operator=(const DeviceQueue&) = delete;
  /// Waits for the device, so that nothing is freed under queued work.
  ~DeviceQueue();

  Transfers& transfers() { return transfers_; }

  /// A pending value with all its memory.
  StatusOr<ValueRef> allocate(const TensorType& type);

  void submit(JobRequest request);

  /// Does all that can be done without waiting. An error means that the device is lost.
  StatusOr<Pace> advance(Time now);

  /// Answers everything at once: jobs that have started with `running`, the rest with `waiting`.
  void abort(Time now, const Status& running, const Status& waiting);

  /// The estimated time of all its jobs.
  double load_seconds() const;
  void report(DeviceStatus& status) const;

 private:
  using Jobs = std::list<Job>;

  Status no_room(const std::string& what, std::size_t size_bytes) const;
  Jobs::iterator end(Jobs& jobs, Jobs::iterator job, Time now);
  Status admit(Time now);
  bool try_start(Job& job);
  Stream choose_stream(const Job& job) const;
  Status dispatch(Time now);

  Device& device_;
  std::size_t index_;
  Budget budget_;
  StagingPool inlined_;
  Transfers transfers_;
  Jobs waiting_;
  Jobs running_;
  bool compiling_ = false;
  std::uint64_t finished_ = 0;
};

}  // namespace telemat
