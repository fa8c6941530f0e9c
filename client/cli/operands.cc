#include "client/cli/operands.h"

#include <unistd.h>

#include <iostream>

#include "client/cli/output.h"
#include "client/cli/text.h"
#include "core/error.h"

namespace telemat::cli {

Tensor Operands::read(const std::string& word) {
  if (const auto found = known_.find(word); found != known_.end()) return found->second;
  if (word.starts_with('@')) return known_[word] = client_.named(word.substr(1));
  return known_[word] = stopwatch_.during(Stopwatch::Stage::kRead,
                                          [&] { return inputs_.read(client_, word); });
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
  if (!output.word) return print({&tensor, 1});
  inputs_.check_options_applied();
  if (output.word->starts_with('@')) return store(tensor, output);
  const OutputWord file = parse_output(*output.word, output.format);
  check_shape(file, tensor.type());
  const Array array = std::move(client_.get(tensor)[0]);
  stopwatch_.during(Stopwatch::Stage::kWrite, [&] { save(array, file); });
}

void Operands::print(std::span<const Tensor> tensors, std::span<const std::string> labels) const {
  inputs_.check_options_applied();
  const bool to_terminal = isatty(STDOUT_FILENO) == 1;
  const std::vector<Printout> printouts = fetch_printouts(client_, tensors, to_terminal);
  stopwatch_.during(Stopwatch::Stage::kWrite, [&] {
    for (std::size_t i = 0; i < printouts.size(); ++i) {
      if (!labels.empty()) std::cout << labels[i] << ":\n";
      cli::print(printouts[i], to_terminal, std::cout);
    }
    std::cout.flush();
  });
}

}  // namespace telemat::cli
