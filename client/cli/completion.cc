#include "client/cli/completion.h"

#include <CLI/CLI.hpp>

#include "absl/strings/str_split.h"

namespace telemat::cli {
namespace {

constexpr std::string_view kBashScript = R"sh(_telemat() {
  mapfile -t COMPREPLY < <("${COMP_WORDS[0]}" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _telemat telemat
)sh";

constexpr std::string_view kZshScript = R"sh(#compdef telemat
_telemat() {
  local -a found
  found=(${(f)"$(${words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -- $found; else compset -P '[[:alnum:]_]##='; _files; fi
}
if [[ $funcstack[1] == _telemat ]]; then _telemat; else compdef _telemat telemat; fi
)sh";

constexpr std::string_view kFishScript = R"sh(function __telemat_complete
  set -l words (commandline -opc)
  set -l current (commandline -ct)
  telemat __complete $words[2..] "$current" 2>/dev/null
end
complete -c telemat -f -n 'count (__telemat_complete) >/dev/null' -a '(__telemat_complete)'
)sh";

/// An option that takes one of a set lists it in braces, for the help.
std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const std::size_t open = type.find('{');
  if (open == std::string::npos) return {};
  const std::string list = type.substr(open + 1, type.find('}') - open - 1);
  return absl::StrSplit(list, ',');
}

std::vector<std::string> candidates(const CLI::App& app, std::span<const char* const> before,
                                    bool wants_option) {
  const CLI::App* command = &app;
  const CLI::Option* open = nullptr;
  std::size_t positionals = 0;
  for (const std::string word : before) {
    if (open != nullptr) {
      if (word != "=") open = nullptr;  // Bash makes a word of it.
    } else if (word.size() > 1 && word[0] == '-') {
      open = command->get_option_no_throw(word);
      if (open == nullptr) open = app.get_option_no_throw(word);
      if (open != nullptr && open->get_items_expected_min() == 0) open = nullptr;
    } else if (command == &app) {
      const auto named =
          app.get_subcommands([&](const CLI::App* each) { return each->check_name(word); });
      if (!named.empty()) command = named[0];
    } else {
      ++positionals;
    }
  }
  if (open != nullptr) return choices_of(*open);
  std::vector<std::string> found;
  if (wants_option) {
    for (const CLI::App* owner : {command, &app}) {
      for (const CLI::Option* option : owner->get_options()) {
        if (option->get_group().empty()) continue;
        for (const std::string& name : option->get_lnames()) found.push_back("--" + name);
      }
    }
  } else if (command == &app) {
    for (const CLI::App* each : app.get_subcommands({})) found.push_back(each->get_name());
  } else {
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_positional() && positionals-- == 0) return choices_of(*option);
    }
  }
  return found;
}

}  // namespace

std::string_view completion_script(std::string_view shell) {
  return shell == "bash" ? kBashScript : shell == "zsh" ? kZshScript : kFishScript;
}

std::vector<std::string> completions(const CLI::App& app, std::span<const char* const> words) {
  if (words.empty()) return {};
  const std::string_view start = words.back();
  if (const std::size_t sign = start.find('='); start.starts_with("--") && sign != start.npos) {
    const std::string option(start.substr(0, sign));
    std::vector<const char*> apart(words.begin(), words.end() - 1);
    apart.insert(apart.end(), {option.c_str(), words.back() + sign + 1});
    std::vector<std::string> values = completions(app, apart);
    for (std::string& value : values) value.insert(0, option + "=");
    return values;
  }
  std::vector<std::string> found =
      candidates(app, words.first(words.size() - 1), start.starts_with('-'));
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(start); });
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace telemat::cli
