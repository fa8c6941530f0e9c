#pragma once

#include <deque>
#include <list>
#include <map>

#include "core/program.h"
#include "server/scheduler/value.h"

namespace telemat {

/// A copy between a value and a client's own memory. Its functions must not call back in.
struct DirectTransfer {
  std::uint64_t client = 0;
  std::uint64_t tag = 0;
  bool upload = false;
  ValueRef value;
  std::uint64_t offset = 0;  ///< From here, as many bytes as `memory` has must lie in the value.
  HostMemory memory;
  /// Called before each piece is queued. An error ends the copy.
  std::function<Status()> proceed;
  /// Called once no device uses the memory.
  std::function<void(const Status&)> done;
};

/// Cuts direct transfers into pieces, and keeps a few queued on each device in each direction,
/// where clients take turns. A client's pieces keep their order there, except that those which wait
/// for memory or for bytes let the others pass. An error means that a device is lost.
class DirectTransfers {
 public:
  /// Enough to keep the bus busy between two polls, and few enough that other copies wait little.
  static constexpr std::size_t kQueuedPieces = 4;

  /// In the order of their indices.
  void add_device(Device& device, std::size_t piece_bytes);

  void add(DirectTransfer transfer);
  /// Stops queuing one of a client's transfers, or all of them.
  void cancel(std::uint64_t client, std::optional<std::uint64_t> tag, const Status& status);

  /// Lands the pieces that have finished.
  Status retire();
  /// Queues the pieces that can go.
  Status queue();
  /// Answers the transfers that are over, and says whether there were any.
  bool answer();
  /// Waits for the devices that have pieces queued, and answers everything.
  void abort(const Status& status);

  bool will_write(const Value& value) const;
  bool has_queued_pieces() const;
  std::size_t queued_pieces(std::size_t device) const;

 private:
  struct Copy : DirectTransfer {
    std::uint64_t unqueued_bytes = 0;
    std::size_t queued_pieces = 0;
    Status status{};
  };
  /// What is still to be queued of a copy, in one extent.
  struct Part {
    Copy* copy;
    ByteRange left;
  };
  struct Piece {
    Copy* copy;
    std::vector<ByteRange> ranges;
    std::unique_ptr<Event> event{};
  };
  /// One direction of one device.
  struct Route {
    Device& device;
    Stream stream;
    std::size_t piece_bytes;
    std::map<std::uint64_t, std::list<Part>> lines{};  ///< By client. None is empty.
    std::uint64_t last_client = 0;
    std::deque<Piece> pieces{};
  };

  static std::uint64_t ready_bytes(const Route& route, const Part& part);
  static StatusOr<bool> take_turn(Route& route);
  static Status queue_piece(Route& route, Copy& copy, ByteRange range);
  bool is_over(std::list<Copy>::const_iterator copy) const;
  void withdraw(const Copy& copy);

  std::list<Copy> copies_;
  std::deque<Route> routes_;  ///< For each device, the downloads and then the uploads.
};

}  // namespace telemat
