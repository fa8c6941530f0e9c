#pragma once

namespace telemat {

/// Runs `telemat-server health ...` and gives its exit code. It takes main's own arguments.
int health_command(int argc, const char* const* argv);

}  // namespace telemat
