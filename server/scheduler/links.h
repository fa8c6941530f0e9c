#pragma once

#include <memory>
#include <vector>

#include "server/device/device.h"

namespace telemat {

/// The route from each device to each other one, and the copies along them. The devices must
/// outlive it, and be drained before it goes.
class Links {
 public:
  /// Connects each ordered pair, if `peer_access` allows, and sends a pattern across. A device that
  /// some other cannot reach unharmed gets `relay_bytes` of pinned memory. It waits for the
  /// devices.
  static StatusOr<Links> probe(const Devices& devices, bool peer_access, std::size_t relay_bytes);

  /// Later copies from `source` to `destination` read their bytes only once `event` is reached.
  Status wait(std::size_t source, std::size_t destination, const Event& event);

  /// Queues a copy, which may be within one device. Whether or not it succeeds, all that it has
  /// queued is over by the next event on the destination's Stream::kPeer.
  Status copy(std::size_t source, const std::byte* from, std::size_t destination, std::byte* to,
              std::size_t bytes);

  /// A copy has finished.
  void count(std::size_t source, std::size_t destination, std::size_t bytes);

  std::vector<PeerLink> report() const;

 private:
  /// A ring of pieces of pinned memory, so that one fills while another empties.
  struct Relay {
    Buffer memory;
    std::vector<std::unique_ptr<Event>> emptied;  ///< By piece; null until its first use.
    std::size_t next = 0;
  };

  Links() = default;
  PeerLink& link(std::size_t source, std::size_t destination) {
    return links_[source * devices_.size() + destination];
  }
  Status relay(Device& source, const std::byte* from, std::size_t destination, std::byte* to,
               std::size_t bytes);

  std::vector<Device*> devices_;
  std::vector<PeerLink> links_;  ///< The whole matrix, row by row.
  std::vector<Relay> relays_;    ///< By destination.
  std::size_t piece_bytes_ = 0;
};

}  // namespace telemat
