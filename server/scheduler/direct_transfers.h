#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "core/program.h"
#include "server/scheduler/stall.h"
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
/// for memory or for bytes let the others pass, and cost nothing until their value tells of a
/// change. An error means that a device is lost. It must outlive any change to the values.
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
  /// Ends everything, without waiting. An answer tells a client that its memory is its own again,
  /// so a copy that has pieces queued is answered only by a later call, once their events are
  /// reached, and never if those no longer work. Returns whether a later call could answer more.
  bool abort(const Status& status);

  /// Adds one for each direction of each device whose next piece is up to that device.
  void list_stalls(std::vector<Stall*>& stalls);

  bool will_write(const Value& value) const;
  bool has_queued_pieces() const;
  std::size_t queued_pieces(std::size_t device) const;

 private:
  struct Copy;
  struct Route;
  /// What is still to be queued of a copy, in one extent.
  struct Part {
    Copy* copy;
    Route* route;
    ByteRange left;
  };
  struct Copy : DirectTransfer {
    std::uint64_t number = 0;  ///< In order of arrival.
    std::uint64_t unqueued_bytes = 0;
    std::size_t queued_pieces = 0;
    Status status{};
    std::vector<Part> parts{};  ///< Each that has bytes left is in its line, or else is parked.
  };
  struct Piece {
    Copy* copy;
    std::vector<ByteRange> ranges;
    bool from_host = false;  ///< The value is spilled, so the device has no part in it.
    Value::Use use{};
    std::unique_ptr<Event> event{};
  };
  /// One direction of one device.
  struct Route {
    Device& device;
    Stream stream;
    std::size_t piece_bytes;
    /// By client and number.
    std::map<std::pair<std::uint64_t, std::uint64_t>, Part*> lines{};
    std::uint64_t last_client = 0;
    std::deque<Piece> pieces{};
    Stall stall{};
  };
  /// The value, whether it is an upload, the client and the number.
  using ValueKey = std::tuple<const Value*, bool, std::uint64_t, std::uint64_t>;
  /// The value, the offset and the number.
  using ParkedKey = std::tuple<const Value*, std::uint64_t, std::uint64_t>;

  static ValueKey key_of(const Copy& copy);
  static ParkedKey key_of(const Part& part);
  static void line_up(Part& part);
  static std::uint64_t ready_bytes(const Part& part);
  static bool forget_finished(Route& route);
  Status take_turn(Route& route);
  static Status queue_piece(Route& route, Copy& copy, ByteRange range);
  void changed(const Value& value, ByteRange range);
  void review(Copy& copy) { to_review_.emplace(copy.number, &copy); }
  bool is_over(const Copy& copy) const;
  void remove(const Copy& copy);

  std::uint64_t arrivals_ = 0;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Copy> copies_;  ///< By client and number.
  std::map<ValueKey, Copy*> by_value_;
  std::map<ParkedKey, Part*> parked_;
  std::map<std::uint64_t, Copy*> to_review_;  ///< Those that may be over, by number.
  std::deque<Route> routes_;  ///< For each device, the downloads and then the uploads.
};

}  // namespace telemat
