#pragma once

namespace telemat {

/// Runs `telemat-server token ...` and gives its exit code. It takes main's own arguments, so
/// argv[1] is "token".
int token_command(int argc, const char* const* argv);

}  // namespace telemat
