// Packets on a connection of the local socket. Nothing here blocks.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "server/local/descriptor.h"

namespace telemat::local {

inline constexpr std::size_t kLargestPacketBytes = 4096;

enum class Passage : std::uint8_t { kDone, kLater, kClosed };

struct Packet {
  std::array<char, kLargestPacketBytes> bytes;
  std::size_t size_bytes = 0;
  bool too_long = false;
  std::vector<Descriptor> descriptors;
  /// More were sent than were taken. The kernel has closed those.
  bool lost_descriptors = false;
};

/// Fills a new `packet`. An empty one cannot be told from the end of the connection.
Passage receive_packet(int socket, Packet& packet);
Passage send_packet(int socket, const std::string& bytes);

}  // namespace telemat::local
