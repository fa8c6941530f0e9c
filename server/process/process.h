// The whole server, less the choice of a backend.
#pragma once

#include <functional>
#include <string>

#include "server/device/device.h"
#include "server/setup/flags.h"

namespace telemat {

/// Opens the devices that the flags ask for, and may leave a note for the status. It is called on
/// the main thread, before the server has any other. After a restart the flags name the backend
/// that was in use, and never `auto`.
using OpenDevices = std::function<StatusOr<Devices>(const Flags& flags, std::string& note)>;

/// The body of `main`. It takes over the process: its signals, its log and its allocator's
/// settings. After a device fault it executes the program again, and so does not return.
int run_server(int argc, char** argv, const OpenDevices& open_devices);

}  // namespace telemat
