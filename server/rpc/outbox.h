#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "server/engine/jobs.h"
#include "server/rpc/pending.h"
#include "server/rpc/windows.h"

namespace telemat::rpc {

/// One job of a Pipeline, until its reply has been written.
struct Parcel {
  JobOrder order;
  StatusOr<JobResult> result;

  /// A bound on the memory of its request and its reply. An error takes some too.
  std::size_t weight_bytes() const { return order.weight_bytes + 2048; }
};

using ParcelRef = std::shared_ptr<Parcel>;

/// What the reader and the writer of one Pipeline share with the engine's completions: the answers
/// that are still to be written, and the window that bounds them. Thread-safe.
class Outbox {
 public:
  /// What `share` is part of must outlive the parcels.
  Outbox(grpc::CompletionQueue& queue, Windows::Share share) : queue_(queue), share_(share) {}

  struct Room {
    std::size_t jobs = 0;
    std::size_t bytes = 0;
  };

  // For the reader.
  /// Completes once there is room, or with none once nothing more is to be read.
  Pending<Room> room();
  /// The engine has these, and may have answered them already.
  void taken(std::span<const ParcelRef> parcels);
  /// The reader has finished, and uses the call no more.
  void reader_left(const Status& status);

  // For the writer.
  /// Completes once there is an answer to write, or the call may end.
  Pending<bool> answers();
  /// Those for the next message; none if the call may end.
  std::vector<ParcelRef> take_message();
  void written(std::span<const ParcelRef> parcels);
  /// Why the call ends.
  Status ending();
  Pending<bool> reader_gone();

  // For anyone.
  void post(ParcelRef parcel);
  /// No more jobs are to be taken. The call ends with `status` once the others are answered.
  void close(const Status& status);

 private:
  /// Unlocks, and resumes whoever can go on.
  void notify(std::unique_lock<std::mutex>& lock);

  grpc::CompletionQueue& queue_;
  Windows::Share share_;
  std::mutex mutex_;
  std::deque<ParcelRef> answered_;
  /// Taken and not yet written. A reply that overtakes `taken` makes them negative for a moment.
  std::int64_t jobs_ = 0;
  std::int64_t bytes_ = 0;
  bool feeding_ = false;  ///< The reader has been given room, and has not yet said what it took.
  bool closed_ = false;
  bool reader_left_ = false;
  Status ending_;
  Completion<Room> on_room_;
  Completion<bool> on_answers_;
  Completion<bool> on_reader_gone_;
};

}  // namespace telemat::rpc
