#pragma once

#include <deque>
#include <list>
#include <span>

#include "server/scheduler/transfers.h"

namespace telemat {

/// Moves values to host memory and back, a few pieces at a time on each device, through the pinned
/// memory of its transfers. A move holds its value, but is given up once nothing else does.
class Spills {
 public:
  /// The arguments must outlive it.
  Spills(Fleet& fleet, std::deque<Transfers>& transfers) : fleet_(fleet), transfers_(transfers) {}

  /// In the order of their indices, with the size of each pool of its transfers.
  void add_device(std::size_t pool_bytes);

  /// Starts all of them on their way out, or none. Their room is free at once, and their memory
  /// once they are copied and no longer in use.
  Status send_away(std::span<Value* const> values);
  /// Starts filling `twin`, a pending value with the same extents, whose memory `value` takes in
  /// the end. If the twin fails, the value stays away.
  void bring_back(Value& value, ValueRef twin);

  /// Does all that can be done without waiting, and says whether a move has ended. The transfers
  /// may then have requests to grant.
  bool advance();
  /// Gives up all moves. The transfers must have been aborted.
  void abort();

  bool busy() const { return moves_ > 0; }
  /// Whether the host is copying a piece, or could start to.
  bool copying() const;

 private:
  struct Move {
    ValueRef value;  ///< Null once it is given up.
    std::shared_ptr<HostCopy> host;
    ValueRef twin{};        ///< Null on the way out.
    std::size_t open = 0;   ///< Its parts and pieces.
    std::size_t reads = 0;  ///< The transfers' references to the value.
  };
  using MoveRef = std::shared_ptr<Move>;
  /// What is still to be started of one extent.
  struct Part {
    MoveRef move;
    ByteRange left;
  };
  struct Piece {
    MoveRef move;
    std::uint64_t offset;
    Transfers::Chunk chunk{};
    std::unique_ptr<Event> copied{};  ///< By the host.
  };
  /// One direction of one device, where the parts take turns.
  struct Route {
    std::size_t device;
    std::size_t piece_bytes;
    std::deque<Part> parts{};
    std::list<Piece> pieces{};
  };

  void add(Move move);
  void start_pieces(Route& route);
  void start_piece(Route& route, Part& part);
  void retire_pieces(Route& route);
  void close(const MoveRef& move);
  static bool finish(Move& move);

  Fleet& fleet_;
  std::deque<Transfers>& transfers_;
  std::deque<Route> routes_;   ///< For each device, out and then in.
  std::list<MoveRef> ending_;  ///< Those with nothing open.
  std::size_t moves_ = 0;
};

}  // namespace telemat
