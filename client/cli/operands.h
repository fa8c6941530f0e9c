#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "client/cli/files.h"
#include "telemat/client.h"

namespace telemat::cli {

/// Turns the command's words into tensors and back. A word is a .npy file, "-" or "@name".
class Operands {
 public:
  explicit Operands(const Client& client) : client_(client) {}

  /// The tensor borrows from this object, so it must be used while this lives.
  Tensor read(const std::string& word);

  /// Prints the tensor if there is no word.
  void write(const Tensor& tensor, const std::optional<std::string>& word) const;

 private:
  Tensor read_file(const std::string& path);

  const Client& client_;
  std::list<InputFile> files_;
  std::list<std::vector<std::byte>> swapped_;
  std::map<std::string, Tensor> known_;
};

}  // namespace telemat::cli
