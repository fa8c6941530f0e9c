// Whole files in and out. "-" is standard input or output. Failures throw std::system_error.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace telemat::cli {

/// A file's bytes: mapped if it can be, and read otherwise.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  std::span<const std::byte> bytes() const { return mapped_.empty() ? read_ : mapped_; }

 private:
  std::span<std::byte> mapped_;
  std::vector<std::byte> storage_;
  std::span<std::byte> read_;
};

/// Writes `parts` one after another. A regular file appears whole or not at all.
void write_file(const std::string& path, std::initializer_list<std::span<const std::byte>> parts);

}  // namespace telemat::cli
