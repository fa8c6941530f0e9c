#include "client/formats/dialect.h"

#include <algorithm>

#include "client/formats/words.h"

namespace telemat::formats {
namespace {

constexpr std::size_t kSampledRecords = 200;
constexpr std::size_t kSampledCells = 20000;
constexpr std::size_t kLeastSampledRecords = 4;
/// Titles and headers may be this long.
constexpr std::size_t kMostRecordsBeforeNumbers = 2000;

/// Tidy rows have only numbers after their labels. Rows with any number decide between equals.
std::pair<std::size_t, std::size_t> merit_of(const Sample& sample) {
  std::pair<std::size_t, std::size_t> merit;
  for (const SampledRecord& record : sample) {
    if (record.cells.size() < 2 || record.count(CellKind::kNumber) == 0) continue;
    const auto after_labels = std::span(record.kinds).subspan(record.leading_names());
    const auto is_untidy = [](CellKind kind) { return kind > CellKind::kMissing; };
    if (std::ranges::none_of(after_labels, is_untidy)) ++merit.first;
    ++merit.second;
  }
  return merit;
}

bool has_number_that(const Sample& sample, bool (*test)(const Cell&)) {
  return std::ranges::any_of(sample, [&](const SampledRecord& record) {
    for (std::size_t i = 0; i < record.cells.size(); ++i) {
      if (record.kinds[i] == CellKind::kNumber && test(record.cells[i])) return true;
    }
    return false;
  });
}

std::size_t find_from(const Bytes& file, std::size_t offset, char sign) {
  constexpr std::size_t kBlockBytes = std::size_t{16} << 20;
  for (; offset < file.size(); offset += kBlockBytes) {
    const std::size_t found = file.text().substr(offset, kBlockBytes).find(sign);
    if (found != std::string_view::npos) return offset + found;
    file.evict();
  }
  return std::string_view::npos;
}

bool is_quoted(const Cell& cell) { return cell.quoted; }

/// What commas make of the middle of "1,5 250,5".
bool is_spaced(const Cell& cell) {
  return !cell.quoted && cell.text.find(' ') != std::string_view::npos;
}

}  // namespace

std::size_t SampledRecord::count(CellKind kind) const { return std::ranges::count(kinds, kind); }

std::size_t SampledRecord::leading_names() const {
  const auto is_name = [](CellKind kind) {
    return kind == CellKind::kText || kind == CellKind::kMissing;
  };
  return std::ranges::find_if_not(kinds, is_name) - kinds.begin();
}

std::size_t SampledRecord::filled_width() const {
  std::size_t width = cells.size();
  while (width > 0 && cells[width - 1].text.empty()) --width;
  return width;
}

Sample take_sample(Records records) {
  Sample sample;
  std::size_t cells = 0;
  std::size_t with_numbers = 0;
  for (SampledRecord record; records.next(record); record = {}) {
    for (const Cell& cell : record.cells) record.kinds.push_back(kind_of(cell.text));
    if (record.count(CellKind::kNumber) > 0) ++with_numbers;
    cells += record.cells.size();
    sample.push_back(std::move(record));
    if (with_numbers >= kSampledRecords || sample.size() >= kMostRecordsBeforeNumbers) break;
    if (cells >= kSampledCells && sample.size() >= kLeastSampledRecords && with_numbers > 1) break;
  }
  return sample;
}

char find_delimiter(std::string_view text, const TextOptions& options) {
  constexpr std::size_t kLookedAtBytes = std::size_t{1} << 20;
  Records first(text, '\t', options.comment);
  Record record;
  for (std::size_t i = 0; i < kLeastSampledRecords; ++i) first.next(record);
  text = text.substr(0, std::max(kLookedAtBytes, text.size() - first.rest().size()));
  char best = '\t';
  std::pair<std::size_t, std::size_t> best_merit;
  bool spaced = false;
  for (const char candidate : {'\t', ';', ',', '|', ' '}) {
    if (candidate != ' ' && text.find(candidate) == std::string_view::npos) continue;
    const Sample sample = take_sample({text, candidate, options.comment});
    if (candidate == ',' && options.decimal == ',' && !has_number_that(sample, is_quoted)) continue;
    const auto merit = merit_of(sample);
    if (merit > best_merit || (merit == best_merit && spaced && best == ',')) {
      best = candidate;
      best_merit = merit;
      spaced = has_number_that(sample, is_spaced);
    }
  }
  return best;
}

std::string delimiter_name(char delimiter) {
  switch (delimiter) {
    case ',':
      return "commas";
    case ';':
      return "semicolons";
    case '\t':
      return "tabs";
    case ' ':
      return "spaces";
    default:
      return excerpt({&delimiter, 1});
  }
}

char find_decimal_mark(const Bytes& file, Records records,
                       const std::vector<std::size_t>& columns) {
  const char delimiter = records.delimiter();
  // Semicolons come with decimal commas, and the others with points. The unusual mark may as well
  // set thousands apart, until a cell shows that it does not.
  const char usual = delimiter == ';' ? ',' : '.';
  const char unusual = delimiter == ';' ? '.' : ',';
  std::string doubt;
  Sweep sweep(file);
  std::size_t next_sign = 0;
  for (Record record; records.next(record);) {
    for (const std::size_t column : columns) {
      if (column >= record.cells.size()) continue;
      const std::string_view text = record.cells[column].text;
      if (text.find_first_of(".,") == std::string_view::npos) continue;
      if (plain_number(text, {usual})) return usual;
      if (!plain_number(text, {unusual})) continue;
      const std::optional<std::string> whole = plain_number(text, {usual, true});
      if (!whole) return unusual;
      if (!doubt.empty()) continue;
      doubt = sentence("line ", record.line, ", column ", column + 1, ": ", excerpt(text),
                       " is either ", *plain_number(text, {unusual}), " (--decimal ", unusual,
                       ") or ", *whole, " (--decimal ", usual, ")");
    }
    const std::size_t offset = file.size() - records.rest().size();
    sweep.reached(offset);
    // A table of integers is not worth reading twice.
    if (!doubt.empty() || offset <= next_sign) continue;
    next_sign = find_from(file, offset, delimiter == ',' ? '"' : unusual);
    if (next_sign == std::string_view::npos) break;
  }
  if (!doubt.empty()) refuse(doubt);
  return usual;
}

}  // namespace telemat::formats
