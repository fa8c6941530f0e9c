#include "client/cli/file_words.h"

#include <unistd.h>

#include <filesystem>
#include <iostream>

#include "absl/strings/ascii.h"
#include "client/cli/expression_error.h"

namespace telemat::cli {
namespace {

using formats::Format;

bool names_a_file(const std::string& path) {
  return path == "-" || access(path.c_str(), F_OK) == 0;
}

std::optional<Format> format_named(std::string_view name) {
  for (int i = 1; !name_of(static_cast<Format>(i)).empty(); ++i) {
    if (name_of(static_cast<Format>(i)) == name) return static_cast<Format>(i);
  }
  return name == "dat" ? std::optional(Format::kTxt) : std::nullopt;
}

/// In lower case and without its dot.
struct Extension {
  std::string name;
  bool gzipped;

  explicit Extension(std::filesystem::path path) : name(last_of(path)), gzipped(name == "gz") {
    if (gzipped) name = last_of(path.replace_extension());
  }

  static std::string last_of(const std::filesystem::path& path) {
    return absl::AsciiStrToLower(path.extension().string().erase(0, 1));
  }
};

}  // namespace

InputWord parse_input(const std::string& word) {
  if (names_a_file(word)) return {word};
  for (std::size_t colon = word.rfind(':'); colon != std::string::npos && colon > 0;
       colon = word.rfind(':', colon - 1)) {
    if (names_a_file(word.substr(0, colon))) return {word.substr(0, colon), word.substr(colon + 1)};
  }
  return {word};
}

OutputWord parse_output(const std::string& word, const std::string& format) {
  OutputWord output{word};
  const Extension asked("file." + format);
  for (std::size_t colon = word.find(':'); colon != std::string::npos;
       colon = word.find(':', colon + 1)) {
    const std::string path = word.substr(0, colon);
    const std::optional<Format> named =
        format_named(path == "-" ? asked.name : Extension(path).name);
    if (path != "-" && !(named && has_keys(*named))) continue;
    output = {path, {.key = word.substr(colon + 1)}};
    break;
  }
  const Extension given(output.path);
  const std::string& name = format.empty() ? given.name : asked.name;
  const std::optional<Format> chosen = name.empty() ? Format::kNpy : format_named(name);
  if (!chosen && name.find(':') == std::string::npos) {
    throw UsageError("the extension of " + quote(word) + " names no format; use .npy, .npz, " +
                     ".safetensors, .mtx, .csv, .tsv or .txt, or give --format");
  }
  if (!chosen || (output.options.key && (!has_keys(*chosen) || output.options.key->empty()))) {
    throw UsageError(quote(word) + " is not FILE:KEY for a .npz or safetensors file");
  }
  output.options.format = *chosen;
  output.options.gzipped = given.gzipped || asked.gzipped;
  output.options.notify = notes_on(output.path, "standard output");
  return output;
}

std::vector<std::string> format_words() {
  std::vector<std::string> words;
  for (const char* ending : {"", ".gz"}) {
    for (int i = 1; !name_of(static_cast<Format>(i)).empty(); ++i) {
      words.push_back(std::string(name_of(static_cast<Format>(i))) + ending);
    }
  }
  return words;
}

formats::Notify notes_on(const std::string& path, const char* stream) {
  return [start = "telemat: " + (path == "-" ? stream : quote(path)) +
                  ": "](const std::string& note) { std::cerr << start + note + '\n'; };
}

}  // namespace telemat::cli
