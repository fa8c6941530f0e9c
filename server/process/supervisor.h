#pragma once

#include "server/process/process.h"

namespace telemat {

/// Serves until a stop signal, reloads on SIGHUP, and executes `argv` again after a device fault.
/// An error means that the server could not start the first time.
Status supervise(const Flags& flags, char** argv, const OpenDevices& open_devices);

}  // namespace telemat
