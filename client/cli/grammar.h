// The command's options and subcommands, with their help.
#pragma once

#include "client/cli/commands.h"

namespace CLI {
class App;
}

namespace telemat::cli {

/// Parsing with `app` then fills `arguments`.
void describe(CLI::App& app, Invocation& arguments);

/// CLI11 would take "-x + 1" for an option, so eval's expression is swapped for a plain word.
std::string take_expression(CLI::App& app, std::span<const char*> words);

}  // namespace telemat::cli
