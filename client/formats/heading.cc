#include "client/formats/heading.h"

#include <algorithm>
#include <map>

#include "client/formats/words.h"

namespace telemat::formats {
namespace {

/// The form that most rows have.
struct RowForm {
  std::size_t width = 0;
  std::size_t labels = 0;
  auto operator<=>(const RowForm&) const = default;
};

RowForm form_of(const SampledRecord& record) {
  const auto is_text = [](CellKind kind) { return kind == CellKind::kText; };
  const auto labels = std::ranges::find_if_not(record.kinds, is_text) - record.kinds.begin();
  return {record.cells.size(), static_cast<std::size_t>(labels)};
}

RowForm usual_form(const Sample& sample) {
  std::map<RowForm, std::size_t> counts;
  RowForm usual;
  for (const SampledRecord& record : sample) {
    if (record.count(CellKind::kNumber) == 0) continue;
    if (const std::size_t count = ++counts[form_of(record)]; count >= counts[usual]) {
      usual = form_of(record);
    }
  }
  return usual;
}

bool is_heading(const SampledRecord& record, const RowForm& usual, bool below_header) {
  const std::size_t texts = record.count(CellKind::kText);
  if (texts == 0) return false;
  const bool fits = record.cells.size() == usual.width;
  if (record.count(CellKind::kNumber) == 0) {
    // A label whose values are all missing is a row.
    const bool bare_label = fits && texts == usual.labels && form_of(record).labels == texts &&
                            record.count(CellKind::kNearNumber) == 0;
    return !(bare_label && (below_header || record.filled_width() > texts));
  }
  // A title with a number in it. If it could be a row with a fault, it is not dropped.
  if (record.kinds[0] != CellKind::kText || form_of(record).labels == usual.labels) return false;
  if (record.cells.size() > usual.width) return texts > 1;
  return record.filled_width() < usual.width &&
         (texts > 1 || (usual.labels == 0 && record.count(CellKind::kNumber) == 1));
}

/// The first number of a row that counts up by ones after its labels.
std::optional<std::int64_t> start_of_count(const SampledRecord& record) {
  std::optional<std::int64_t> start;
  for (std::size_t i = record.leading_names(), step = 0; i < record.filled_width(); ++i, ++step) {
    const auto value = parse_all<std::int32_t>(record.cells[i].text);
    if (step == 0) start = value;
    if (!value || *value != *start + static_cast<std::int64_t>(step)) return std::nullopt;
  }
  return start;
}

bool is_run_of_years(const SampledRecord& record) {
  std::vector<int> years;
  for (std::size_t i = record.leading_names(); i < record.filled_width(); ++i) {
    const int year = parse_all<int>(record.cells[i].text).value_or(0);
    if (year < 1800 || year > 2200) return false;
    years.push_back(year);
  }
  return years.size() > 1 &&
         (std::ranges::adjacent_find(years, std::greater_equal{}) == years.end() ||
          std::ranges::adjacent_find(years, std::less_equal{}) == years.end());
}

/// Whether there are numbers, and every one is written as a float.
bool has_only_floats(std::span<const SampledRecord> rows) {
  bool any = false;
  for (const SampledRecord& row : rows) {
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      if (row.kinds[i] != CellKind::kNumber) continue;
      if (row.cells[i].text.find_first_not_of("+-0123456789") == std::string_view::npos) {
        return false;
      }
      any = true;
    }
  }
  return any;
}

/// pandas names columns 0, 1, 2 and people name them by years, which both look like a row.
bool is_numeric_header(std::span<const SampledRecord> rows, const RowForm& usual,
                       std::vector<std::string>& notes) {
  const SampledRecord& first = rows[0];
  if (rows.size() < 2 || first.count(CellKind::kNumber) == 0) return false;
  const std::optional<std::int64_t> start = start_of_count(first);
  if (first.cells[0].text.empty() && !rows[1].cells[0].text.empty()) {
    if (usual.labels > 0 || first.count(CellKind::kText) > 0) return true;
    if (std::ranges::all_of(first.cells, &Cell::quoted) && !rows[1].cells.back().quoted)
      return true;
    if (start == 0 && first.leading_names() == first.count(CellKind::kMissing)) return true;
  }
  const bool years = is_run_of_years(first);
  const bool counts = start == 0 && (usual.labels == 0 || first.count(CellKind::kNumber) > 1);
  const bool unlike = has_only_floats(rows.subspan(1)) && !has_only_floats(rows.first(1));
  if (!years && !counts && !(unlike && usual.labels > 0)) return false;
  if ((unlike && (years || counts)) || (years && usual.labels > 0)) {
    refuse("line ", first.line, ": ", excerpt(first.text), " is either a header (--header ",
           first.line, ") or the first row (--header ", first.line - 1, ")");
  }
  notes.push_back(sentence("read line ", first.line, ", ", excerpt(first.text),
                           ", as numbers; if it names the columns, give --header ", first.line));
  return false;
}

}  // namespace

std::size_t count_heading(const Sample& sample, const TextOptions& options,
                          std::vector<std::string>& notes) {
  const RowForm usual = usual_form(sample);
  const bool fills = options.missing && *options.missing != "skip";
  bool below_header = false;
  std::size_t count = 0;
  for (; count < sample.size(); ++count) {
    const SampledRecord& record = sample[count];
    if (record.is_hollow()) {
      if (fills && (below_header || count == 0) && record.cells.size() == usual.width) break;
      continue;
    }
    if (!is_heading(record, usual, below_header)) break;
    below_header = record.filled_width() == usual.width;
  }
  if (count == sample.size() || below_header) return count;
  return count + (is_numeric_header(std::span(sample).subspan(count), usual, notes) ? 1 : 0);
}

}  // namespace telemat::formats
