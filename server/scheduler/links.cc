#include "server/scheduler/links.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace telemat {
namespace {

constexpr std::size_t kProbeBytes = std::size_t{1} << 20;
constexpr std::size_t kRelayPieces = 4;

/// Sends a pattern from one device to another, and sees whether it arrives.
class Prover {
 public:
  static StatusOr<Prover> open(const Devices& devices, std::size_t most_bytes) {
    Prover prover;
    prover.size_ = std::clamp<std::size_t>(most_bytes, 1, kProbeBytes);
    for (const auto& device : devices)
      prover.size_ = std::min(prover.size_, device->capacity_bytes());
    ASSIGN_OR_RETURN(prover.pattern_, devices.front()->allocate_pinned(prover.size_));
    ASSIGN_OR_RETURN(prover.echo_, devices.front()->allocate_pinned(prover.size_));
    std::generate_n(prover.pattern_.get(), prover.size_,
                    [random = std::minstd_rand(prover.size_)]() mutable {
                      return static_cast<std::byte>(random() >> 8);
                    });
    return prover;
  }

  Status prove(Device& source, Device& destination) const {
    RETURN_IF_ERROR(destination.connect(source));
    ASSIGN_OR_RETURN(const Buffer from, source.allocate(size_));
    ASSIGN_OR_RETURN(const Buffer to, destination.allocate(size_));
    const Status sent = send(source, from.get(), destination, to.get());
    source.drain();
    destination.drain();
    RETURN_IF_ERROR(sent);
    ASSIGN_OR_RETURN(const auto end, destination.record(Stream::kPeer));
    RETURN_IF_ERROR(end->reached().status());
    if (std::memcmp(pattern_.get(), echo_.get(), size_) == 0) return OkStatus();
    return absl::DataLossError("a peer copy damaged the test pattern; check the IOMMU and ACS");
  }

 private:
  Status send(Device& source, std::byte* from, Device& destination, std::byte* to) const {
    // Every byte at the destination starts wrong, so that a copy that does nothing is noticed.
    std::transform(pattern_.get(), pattern_.get() + size_, echo_.get(), std::bit_not<>{});
    RETURN_IF_ERROR(destination.copy(Stream::kPeer, to, echo_.get(), size_));
    RETURN_IF_ERROR(source.copy(Stream::kUpload, from, pattern_.get(), size_));
    ASSIGN_OR_RETURN(const auto filled, source.record(Stream::kUpload));
    RETURN_IF_ERROR(destination.wait(Stream::kPeer, *filled));
    RETURN_IF_ERROR(destination.copy_from(Stream::kPeer, to, source, from, size_));
    return destination.copy(Stream::kPeer, echo_.get(), to, size_);
  }

  std::size_t size_ = 0;
  Buffer pattern_;
  Buffer echo_;
};

/// Without its events nobody can tell when a stream has let go of memory.
Status as_fault(const Status& status) {
  return status.ok() ? status : error(reason::kDeviceFault, status.message());
}

}  // namespace

StatusOr<Links> Links::probe(const Devices& devices, bool peer_access, std::size_t relay_bytes) {
  Links links;
  for (const auto& device : devices) links.devices_.push_back(device.get());
  links.relays_.resize(devices.size());
  links.piece_bytes_ = std::max<std::size_t>(relay_bytes / kRelayPieces, 1);
  std::optional<Prover> prover;
  if (peer_access && devices.size() > 1) {
    ASSIGN_OR_RETURN(prover, Prover::open(devices, relay_bytes));
  }
  for (std::uint32_t from = 0; from < devices.size(); ++from) {
    for (std::uint32_t to = 0; to < devices.size(); ++to) {
      Status proof;
      if (from != to) {
        proof = prover ? prover->prove(*devices[from], *devices[to])
                       : absl::UnavailableError("--peer-access is off");
      }
      if (has_reason(proof, reason::kDeviceFault)) {
        return in_context(absl::StrCat("testing the link from device ", from, " to ", to,
                                       " (--peer-access off avoids it)"),
                          proof);
      }
      links.links_.push_back({from, to, proof.ok(), std::string(proof.message())});
      if (Relay& relay = links.relays_[to]; !proof.ok() && relay.memory == nullptr) {
        ASSIGN_OR_RETURN(relay.memory,
                         devices[to]->allocate_pinned(links.piece_bytes_ * kRelayPieces));
        relay.emptied.resize(kRelayPieces);
      }
    }
  }
  return links;
}

Status Links::wait(std::size_t source, std::size_t destination, const Event& event) {
  return link(source, destination).direct ? devices_[destination]->wait(Stream::kPeer, event)
                                          : devices_[source]->wait(Stream::kRelay, event);
}

Status Links::copy(std::size_t source, const std::byte* from, std::size_t destination,
                   std::byte* to, std::size_t bytes) {
  Device& reader = *devices_[destination];
  if (source == destination) return reader.copy(Stream::kPeer, to, from, bytes);
  if (link(source, destination).direct) {
    return reader.copy_from(Stream::kPeer, to, *devices_[source], from, bytes);
  }
  for (std::size_t done = 0; done < bytes; done += piece_bytes_) {
    RETURN_IF_ERROR(relay(*devices_[source], from + done, destination, to + done,
                          std::min(piece_bytes_, bytes - done)));
  }
  return OkStatus();
}

Status Links::relay(Device& source, const std::byte* from, std::size_t destination, std::byte* to,
                    std::size_t bytes) {
  Device& reader = *devices_[destination];
  Relay& ring = relays_[destination];
  const std::size_t index = ring.next++ % kRelayPieces;
  std::byte* piece = ring.memory.get() + index * piece_bytes_;
  std::unique_ptr<Event>& emptied = ring.emptied[index];

  if (emptied != nullptr) RETURN_IF_ERROR(as_fault(source.wait(Stream::kRelay, *emptied)));
  RETURN_IF_ERROR(source.copy(Stream::kRelay, piece, from, bytes));
  const StatusOr<std::unique_ptr<Event>> filled = source.record(Stream::kRelay);
  RETURN_IF_ERROR(as_fault(filled.status()));
  RETURN_IF_ERROR(as_fault(reader.wait(Stream::kPeer, **filled)));
  Status copied = reader.copy(Stream::kPeer, to, piece, bytes);
  StatusOr<std::unique_ptr<Event>> end = reader.record(Stream::kPeer);
  RETURN_IF_ERROR(as_fault(end.status()));
  emptied = *std::move(end);
  return copied;
}

void Links::count(std::size_t source, std::size_t destination, std::size_t bytes) {
  link(source, destination).moved_bytes += bytes;
}

std::vector<PeerLink> Links::report() const {
  std::vector<PeerLink> pairs;
  std::ranges::copy_if(links_, std::back_inserter(pairs),
                       [](const PeerLink& each) { return each.source != each.destination; });
  return pairs;
}

}  // namespace telemat
