#include "client/cli/operands.h"

#include <algorithm>
#include <iostream>

#include "client/cli/npy.h"
#include "client/cli/text.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

/// Runs `action`, and puts what it was doing before any error.
template <class Action>
auto explained(const char* doing, const std::string& path, const char* stream, Action action) {
  try {
    return action();
  } catch (const std::runtime_error& failure) {
    throw std::runtime_error(
        absl::StrCat(doing, " ", path == "-" ? stream : quote(path), ": ", failure.what()));
  }
}

Array widened(const Array& narrow) {
  Array wide({DType::kFloat32, narrow.shape()});
  std::ranges::copy(narrow.values<BFloat16>(), reinterpret_cast<float*>(wide.bytes().data()));
  return wide;
}

}  // namespace

Tensor Operands::read(const std::string& word) {
  if (const auto found = known_.find(word); found != known_.end()) return found->second;
  return known_[word] = word.starts_with('@') ? client_.named(word.substr(1)) : read_file(word);
}

Tensor Operands::read_file(const std::string& path) {
  NpyContents npy = explained("cannot read", path, "standard input",
                              [&] { return parse_npy(files_.emplace_back(path).bytes()); });
  if (npy.big_endian) {
    std::vector<std::byte>& bytes = swapped_.emplace_back(npy.data.begin(), npy.data.end());
    const auto size = static_cast<std::ptrdiff_t>(size_of(npy.type.dtype));
    for (auto at = bytes.begin(); at != bytes.end(); at += size) std::reverse(at, at + size);
    npy.data = bytes;
  }
  if (!npy.fortran_order) return client_.borrow_bytes(npy.data, npy.type);
  std::ranges::reverse(npy.type.shape);
  return transpose(client_.borrow_bytes(npy.data, npy.type));
}

void Operands::store(const Tensor& tensor, const OutputOptions& output) const {
  const std::string name = output.word->substr(1);
  // To tell whether an update was applied, its user needs the generation that it started from.
  const bool updates = known_.contains(*output.word);
  const std::uint64_t before = updates ? client_.info(name).generation : 0;
  try {
    if (output.detach) {
      std::cout << client_.submit(name, tensor, {output.put, output.timeout}).id << '\n';
    } else {
      client_.put(name, tensor, output.put);
    }
  } catch (const Error& failure) {
    if (!updates || failure.reason() != reason::kOutcomeUnknown.name) throw;
    throw std::runtime_error(absl::StrCat(failure.what(), "\nBefore this command, ", quote(name),
                                          " was at generation ", before, "."));
  }
}

void Operands::write(const Tensor& tensor, const OutputOptions& output) const {
  const std::optional<std::string>& word = output.word;
  if (!word) return print(client_.get(tensor)[0], std::cout);
  if (word->starts_with('@')) return store(tensor, output);
  Array array = std::move(client_.get(tensor)[0]);
  if (array.dtype() == DType::kBFloat16) {
    std::cerr << "telemat: .npy has no bfloat16, so the same values are written as float32\n";
    array = widened(array);
  }
  const std::string header = npy_header(array.type());
  explained("cannot write", *word, "standard output",
            [&] { write_file(*word, {std::as_bytes(std::span{header}), array.bytes()}); });
}

}  // namespace telemat::cli
