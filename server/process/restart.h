// Only a new process image can use a GPU after a fault, and nothing of the old one can be trusted
// to shut down.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/process/back_off.h"

namespace telemat {

/// What one image of the process tells the next, through the environment.
struct Handover {
  std::uint32_t restarts = 0;
  BackOff back_off{};
  Time not_before{};
  bool stop = false;         ///< The next image is only to exit.
  std::string backend{};     ///< As the status names it.
  std::string note{};        ///< Why it is that one.
  std::vector<int> ports{};  ///< Of the gRPC addresses, in order.
  int http_port = 0;
  std::string instance{};
};

/// What the last image left, or the defaults if this is the first. It closes the connections that
/// `execute_again` kept open.
Handover take_over();

/// Executes this program again, running no destructors. Any thread may call it. The connections to
/// the instance's local socket stay open meanwhile: a client takes their end to mean that no device
/// writes its memory, which is so only once the old image has gone.
[[noreturn]] void execute_again(char** argv, const Handover& handover);

}  // namespace telemat
