// The node's devices, with the accounts that the parts of the scheduler share.
#pragma once

#include <deque>

#include "server/scheduler/budget.h"
#include "server/scheduler/host_store.h"
#include "server/scheduler/links.h"
#include "server/scheduler/recency.h"
#include "server/scheduler/shares.h"
#include "server/scheduler/staging.h"

namespace telemat {

/// How soon the scheduler has something to do if no request comes, from least to most urgent.
enum class Pace : std::uint8_t {
  kIdle,
  kCopying,  ///< Chunks are moving; nobody is waiting on any one of them.
  kWorking,  ///< Steps are running or kernels are compiling.
};

struct DeviceState {
  DeviceState(Device& own, std::size_t number, StagingPool pinned)
      : device(own), index(number), inlined(std::move(pinned)) {}

  /// What a tensor or a job can have here once the running jobs and the replicas have gone.
  std::size_t room_bytes() const { return tensors.free_bytes(); }
  /// What is free, or will be without any job having to end, but for those on leaving tensors.
  std::size_t free_soon_bytes() const { return memory.free_bytes() + leaving.used_bytes(); }
  double load_seconds() const { return static_cast<double>(load.used_bytes()) / 1e9; }

  Device& device;
  const std::size_t index;
  Budget memory{device.capacity_bytes()};  ///< All that is allocated, or reserved for running jobs.
  /// Tensors, with the uploads that await their memory and the results of running jobs.
  Budget tensors{device.capacity_bytes()};
  Budget replicas{device.capacity_bytes()};
  Budget leaving{SIZE_MAX};  ///< Tensors on their way to the host. They take memory, but no room.
  Budget spill_turn{1};      ///< See Swapper.
  Budget load{SIZE_MAX};     ///< The steps that are still to run, in estimated nanoseconds.
  StagingPool inlined;       ///< For inline operands and results.
  Shares shares{device.rates().slice_seconds};
  std::uint64_t finished_jobs = 0;
};

struct Fleet {
  Links links;
  HostStore host;
  Recency recency{};  ///< Empty unless the host store is enabled.
  Accounts accounts{};
  std::deque<DeviceState> devices{};

  /// Makes a new tensor one that may be spilled.
  void enlist(Value& value);

  /// By device.
  std::vector<std::size_t> rooms() const;

  /// Refuses a device that a client has named and the node lacks.
  Status check_device(std::optional<std::uint32_t> index) const;
  /// The refusal of `what`, which `device` cannot hold.
  Status no_room(const std::string& what, std::size_t size_bytes, std::size_t device) const;
  /// What such a refusal says of spilling, if that is on.
  std::string spill_note() const;
};

}  // namespace telemat
