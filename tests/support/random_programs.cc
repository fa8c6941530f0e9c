#include "tests/support/random_programs.h"

#include "tests/support/formulas.h"

namespace telemat::testing {
namespace {

constexpr std::size_t kDTypes = 10;

}  // namespace

ProgramMaker::ProgramMaker(std::uint64_t seed, std::int64_t longest)
    : random_(seed), usual_dtype_(static_cast<DType>(1 + below(kDTypes))) {
  const auto length = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(below(most)); };
  const std::int64_t usual = length(longest);
  lengths_ = {usual, usual, usual, length(longest), length(6), one_in(10) ? 0 : 1};
}

Plain ProgramMaker::tensor() {
  TensorType type{one_in(4) ? static_cast<DType>(1 + below(kDTypes)) : usual_dtype_};
  do {
    type.shape.resize(one_in(2) ? 2 : below(5));
    for (std::int64_t& length : type.shape) length = lengths_[below(lengths_.size())];
  } while (type.elements() > kMostElements);
  // A narrow range makes ties, and lets some products and `all` come out other than zero.
  const std::size_t range = one_in(3) ? 2 : 7;
  const double least = one_in(3) ? 1 : -1;
  std::vector<double> numbers(type.elements());
  for (double& x : numbers) x = least + static_cast<double>(below(range));
  return Plain::of(std::move(type), std::move(numbers));
}

RandomProgram ProgramMaker::program(std::vector<Plain> inputs, std::size_t numbers) {
  ProgramDraft draft(std::move(inputs), numbers);
  Formulas formulas(draft, random_);
  std::size_t last = formulas.some_tensor();
  std::size_t wanted = below(6);
  for (int attempt = 0; attempt < 30 && wanted > 0; ++attempt) {
    const bool goes_on = draft.is_exact(last) && !one_in(draft.type(last).elements() > 4 ? 5 : 2);
    const std::size_t next = formulas.any(goes_on ? last : formulas.some_tensor());
    if (next == ProgramDraft::kRefused) continue;
    last = next;
    --wanted;
  }
  RandomProgram made = std::move(draft.program());
  made.outputs = {last};
  while (one_in(2)) {
    made.outputs.push_back(one_in(4) ? below(made.values.size()) : formulas.some_tensor());
  }
  return made;
}

}  // namespace telemat::testing
