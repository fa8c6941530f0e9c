// What a word of the command says about a file.
#pragma once

#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/formats/write.h"
#include "core/error.h"

namespace telemat::cli {

struct InputWord {
  std::string path;
  std::optional<std::string> key{};
};

/// FILE:KEY is cut at a colon only if no file has the whole word as its path.
InputWord parse_input(const std::string& word);

struct OutputWord {
  std::string path;
  formats::WriteOptions options{};
};

/// `format` is such as "csv" or "csv.gz", and if it is empty the extension decides. Throws
/// UsageError for an extension that names no format.
OutputWord parse_output(const std::string& word, const std::string& format);

/// Every word that --format takes.
std::vector<std::string> format_words();

/// Writes to standard error about a file, which is `stream` if its path is "-".
formats::Notify notes_on(const std::string& path, const char* stream);

struct FileError : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Runs `action`, and puts what it was doing before any error.
template <class Action>
auto explained(const char* doing, const std::string& path, const char* stream, Action action) {
  try {
    return action();
  } catch (const std::runtime_error& failure) {
    throw FileError(
        absl::StrCat(doing, " ", path == "-" ? stream : quote(path), ": ", failure.what()));
  }
}

}  // namespace telemat::cli
