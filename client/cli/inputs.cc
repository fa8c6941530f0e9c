#include "client/cli/inputs.h"

#include <algorithm>

#include "client/cli/expression_error.h"
#include "client/cli/file_words.h"
#include "client/formats/read.h"

namespace telemat::cli {
namespace {

constexpr std::uint64_t kEvictionStrideBytes = std::uint64_t{16} << 20;

}  // namespace

Tensor Inputs::read(const Client& client, const std::string& word) {
  const InputWord input = parse_input(word);
  formats::ReadOptions options = options_;
  options.key = input.key;
  options.notify = notes_on(input.path, "standard input");
  formats::Contents contents = explained("cannot read", input.path, "standard input", [&] {
    if (!files_.contains(input.path))
      files_.emplace(input.path, formats::Bytes::of_file(input.path));
    return formats::read_array(files_.at(input.path), options);
  });
  has_table_ = has_table_ || contents.from_table;
  {
    const std::scoped_lock lock(mutex_);
    lent_.push_back(contents.elements);
  }
  if (contents.column_major) std::ranges::reverse(contents.type.shape);
  const Tensor stored = client.borrow_bytes(contents.elements.span(), contents.type);
  return contents.column_major ? transpose(stored) : stored;
}

void Inputs::check_options_applied() const {
  if (options_.dtype && files_.empty()) {
    throw UsageError("--dtype is for operands in files, and there are none; use eval with astype");
  }
  const formats::TextOptions& text = options_.text;
  const char* const flag = !text.columns.empty() ? "--columns"
                           : text.header_lines   ? "--header"
                           : text.missing        ? "--missing"
                           : text.delimiter      ? "--delimiter"
                           : text.comment        ? "--comment"
                           : text.decimal        ? "--decimal"
                                                 : nullptr;
  if (flag == nullptr || has_table_) return;
  throw UsageError(absl::StrCat(flag, " is for operands in delimited text, and there are none"));
}

void Inputs::note(const Progress& progress) {
  const std::scoped_lock lock(mutex_);
  // A count that has gone back is another call's, and the difference wraps round.
  if (progress.sent_bytes - evicted_at_bytes_ < kEvictionStrideBytes) return;
  evicted_at_bytes_ = progress.sent_bytes;
  for (const formats::Bytes& bytes : lent_) bytes.evict();
}

}  // namespace telemat::cli
