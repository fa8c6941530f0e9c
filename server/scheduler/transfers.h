#pragma once

#include <deque>
#include <list>
#include <memory>

#include "core/request.h"
#include "server/scheduler/fleet.h"
#include "server/scheduler/staging.h"
#include "server/scheduler/stall.h"
#include "server/scheduler/value.h"

namespace telemat {

/// The most that one piece of staging memory carries.
inline constexpr std::size_t kLargestChunkBytes = std::size_t{2} << 20;

/// The chunks that move between one device and its pinned memory. Each lies in one extent.
/// Completions run inside `advance` or `abort`, and must not call back in.
class Transfers {
 public:
  using Chunk = std::unique_ptr<Staging>;
  using Fence = std::function<void(const Status&)>;

  Transfers(Device& device, StagingPool uploads, StagingPool downloads);

  /// Lends pinned memory for a chunk of an upload, when there is room.
  void stage(const Tenant& tenant, std::size_t size_bytes, Completion<Chunk> done);

  /// Queues the copy of those of `chunk`'s bytes that `value` lacks.
  void write(ValueRef value, std::uint64_t offset, Chunk chunk);

  /// Completes when the writes queued so far have landed.
  void fence(Fence done);

  /// Copies a present range of `value`, spilled or not, into pinned memory.
  void read(const Tenant& tenant, ValueRef value, ByteRange range, Completion<Chunk> done);

  /// Does all that can be done without waiting. An error means that the device is lost.
  Status advance();
  /// The part of that which answers requests.
  Status grant();

  /// Answers all that waits. The memory of queued copies is kept until this object goes.
  void abort(const Status& status);

  /// Pace::kWorking if a reader, a fence or a job waits for a queued copy.
  Pace pace() const;

  /// Adds one for each direction whose next copy is up to the device.
  void list_stalls(std::vector<Stall*>& stalls);

  std::size_t queued_copies() const { return writes_.size() + reads_.size(); }
  std::size_t pinned_used_bytes() const { return uploads_.used_bytes() + downloads_.used_bytes(); }

 private:
  struct Request {
    Tenant tenant;
    ValueRef source;  ///< Null for an upload.
    ByteRange range;
    Completion<Chunk> done;
  };
  struct Write {
    ValueRef value;
    Chunk chunk;
    std::vector<ByteRange> ranges;
    std::unique_ptr<Event> event{};
    std::vector<Fence> fences{};
  };
  struct Read {
    Request request;
    Chunk chunk;
    bool from_host = false;  ///< The value is spilled, so the device has no part in it.
    Value::Use use{};
    std::unique_ptr<Event> event{};
  };

  Status retire();

  Device& device_;
  StagingPool uploads_;
  StagingPool downloads_;
  Status broken_;
  std::list<Request> requests_;
  std::deque<Write> writes_;
  std::deque<Read> reads_;
  Stall write_stall_;
  Stall read_stall_;
};

}  // namespace telemat
