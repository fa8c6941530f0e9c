// Shell completion. The scripts ask the command itself, so they never fall behind its options.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace telemat::cli {

/// The first argument by which a script asks for `completions`.
inline constexpr std::string_view kCompleteWord = "__complete";

/// `shell` is bash, zsh or fish.
std::string_view completion_script(std::string_view shell);

/// What the last of `words` may become. None leaves it to the shell, which offers files.
std::vector<std::string> completions(const CLI::App& app, std::span<const char* const> words);

}  // namespace telemat::cli
