#include "server/scheduler/spills.h"

#include <algorithm>

namespace telemat {
namespace {

/// A client's copy waits behind no more than this on a stream.
constexpr std::size_t kSpillPieces = 4;
constexpr std::size_t kLargestSpillPieceBytes = std::size_t{1} << 20;

}  // namespace

void Spills::add_device(std::size_t pool_bytes) {
  const std::size_t piece_bytes =
      std::clamp<std::size_t>(pool_bytes / 4 / kSpillPieces, 1, kLargestSpillPieceBytes);
  const std::size_t device = routes_.size() / 2;
  routes_.push_back({device, piece_bytes});
  routes_.push_back({device, piece_bytes});
}

Status Spills::send_away(std::span<Value* const> values) {
  std::vector<Move> moves;
  for (Value* value : values) {
    moves.push_back({value->shared_from_this(), fleet_.host.allocate(value->size_bytes())});
    if (moves.back().host != nullptr) continue;
    return error(reason::kOutOfMemory, "the device is full, and the host refused ",
                 format_bytes(value->size_bytes()),
                 " for spilling a tensor; release or delete some tensors");
  }
  for (Move& move : moves) {
    Value& value = *move.value;
    for (std::size_t i = 0; i < value.extents().size(); ++i) {
      Reservation& claim = value.memory(i).claim;
      claim = fleet_.devices[value.extents()[i].device].leaving.reserve(claim.bytes()).value();
    }
    value.start_leaving();
    add(std::move(move));
  }
  return OkStatus();
}

void Spills::bring_back(Value& value, ValueRef twin) {
  twin->want();
  value.start_returning();
  add({value.shared_from_this(), value.host_copy()->shared_from_this(), std::move(twin)});
}

void Spills::add(Move move) {
  const auto shared = std::make_shared<Move>(std::move(move));
  for (const auto& [device, bytes] : shared->value->extents()) {
    if (bytes.size_bytes == 0) continue;
    routes_[2 * device + (shared->twin != nullptr ? 1 : 0)].parts.push_back({shared, bytes});
    ++shared->open;
  }
  ++moves_;
}

bool Spills::advance() {
  if (!busy()) return false;
  for (Route& route : routes_) {
    retire_pieces(route);
    start_pieces(route);
  }
  const std::size_t ended = ending_.remove_if([](const MoveRef& move) { return finish(*move); });
  moves_ -= ended;
  return ended > 0;
}

void Spills::start_pieces(Route& route) {
  for (std::size_t passed = 0; passed < route.parts.size() && route.pieces.size() < kSpillPieces;) {
    Part part = std::move(route.parts.front());
    route.parts.pop_front();
    Move& move = *part.move;
    const bool wanted = std::cmp_greater(move.value.use_count(), 1 + move.reads);
    if (!wanted && move.reads == 0) move.value = nullptr;
    const bool over = move.value == nullptr || (move.twin != nullptr && !move.twin->failure().ok());
    const bool ready = !over && wanted && (move.twin == nullptr || move.twin->has_memory());
    if (ready) start_piece(route, part);
    if (over || part.left.size_bytes == 0) {
      close(part.move);
      continue;
    }
    passed = ready ? 0 : passed + 1;
    route.parts.push_back(std::move(part));
  }
}

void Spills::start_piece(Route& route, Part& part) {
  const ByteRange range{part.left.offset,
                        std::min<std::uint64_t>(part.left.size_bytes, route.piece_bytes)};
  part.left = {range.end(), part.left.size_bytes - range.size_bytes};
  Move& move = *part.move;
  ++move.open;
  Piece& piece = route.pieces.emplace_back(Piece{part.move, range.offset});
  const auto receive = [&piece](StatusOr<Transfers::Chunk> chunk) {
    if (piece.move->twin == nullptr) --piece.move->reads;
    if (chunk.ok()) piece.chunk = *std::move(chunk);
  };
  Transfers& transfers = transfers_[route.device];
  if (move.twin != nullptr) return transfers.stage(kServerTenant, range.size_bytes, receive);
  ++move.reads;
  transfers.read(kServerTenant, move.value, range, receive);
}

void Spills::retire_pieces(Route& route) {
  route.pieces.remove_if([&](Piece& piece) {
    if (piece.chunk == nullptr) return false;
    const Move& move = *piece.move;
    if (piece.copied == nullptr) {
      piece.copied = move.twin != nullptr ? move.host->read(piece.offset, piece.chunk->bytes())
                                          : move.host->write(piece.offset, piece.chunk->bytes());
    }
    if (!piece.copied->reached().value_or(false)) return false;
    if (move.twin != nullptr)
      transfers_[route.device].write(move.twin, piece.offset, std::move(piece.chunk));
    close(piece.move);
    return true;
  });
}

void Spills::close(const MoveRef& move) {
  if (--move->open == 0) ending_.push_back(move);
}

bool Spills::finish(Move& move) {
  if (move.value == nullptr) return true;
  if (move.twin == nullptr) return move.value->finish_leaving(move.host);
  if (!move.twin->whole() && move.twin->failure().ok()) return false;
  move.value->finish_returning(*move.twin);
  return true;
}

bool Spills::copying() const {
  return busy() && std::ranges::any_of(routes_, [](const Route& route) {
           return std::ranges::any_of(route.pieces,
                                      [](const Piece& piece) { return piece.chunk != nullptr; });
         });
}

void Spills::abort() {
  for (Route& route : routes_) {
    route.pieces.clear();
    route.parts.clear();
  }
  ending_.clear();
  moves_ = 0;
}

}  // namespace telemat
