#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "client/cli/files.h"
#include "telemat/client.h"

namespace telemat::cli {

/// Where a result goes. All but the word are for a name.
struct OutputOptions {
  std::optional<std::string> word{};  ///< With none, it is printed.
  PutOptions put{};
  bool detach = false;                                 ///< Submit the job, and print its id.
  std::optional<std::chrono::milliseconds> timeout{};  ///< For a job that is submitted.
};

/// Turns the command's words into tensors and back. A word is a .npy file, "-" or "@name".
class Operands {
 public:
  explicit Operands(const Client& client) : client_(client) {}

  /// The tensor borrows from this object, so it must be used while this lives.
  Tensor read(const std::string& word);

  void write(const Tensor& tensor, const OutputOptions& output) const;

 private:
  Tensor read_file(const std::string& path);
  void store(const Tensor& tensor, const OutputOptions& output) const;

  const Client& client_;
  std::list<InputFile> files_;
  std::list<std::vector<std::byte>> swapped_;
  std::map<std::string, Tensor> known_;
};

}  // namespace telemat::cli
