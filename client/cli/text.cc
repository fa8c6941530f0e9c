#include "client/cli/text.h"

#include "client/formats/numbers.h"

namespace telemat::cli {
namespace {

constexpr std::int64_t kMostUnabridged = 1000;
constexpr std::int64_t kEdgeItems = 3;
constexpr std::size_t kPrintBlockBytes = std::size_t{64} << 10;

Tensor edges_of(Tensor tensor) {
  if (tensor.type().elements() <= kMostUnabridged) return tensor;
  std::vector<Range> head;
  for (const std::int64_t length : Shape(tensor.shape())) {
    std::vector<Range> tail = head;
    tail.push_back({.start = -kEdgeItems});
    head.push_back({.stop = kEdgeItems});
    if (length > 2 * kEdgeItems) {
      tensor = concatenate({slice(tensor, head), slice(tensor, tail)}, std::ssize(head) - 1);
    }
    head.back() = {};
  }
  return tensor;
}

/// What goes before element `index`, which is not the first.
std::string gap_before(std::int64_t index, const Shape& shown, const Shape& whole) {
  std::size_t axis = shown.size() - 1;
  for (; index % shown[axis] == 0; --axis) index /= shown[axis];
  const std::size_t depth = shown.size() - 1 - axis;
  const std::string gap = depth == 0 ? " " : depth == 1 ? "\n" : "\n\n";
  const bool cut = shown[axis] != whole[axis] && index % shown[axis] == kEdgeItems;
  return cut ? gap + "..." + gap : gap;
}

}  // namespace

std::vector<Printout> fetch_printouts(const Client& client, std::span<const Tensor> tensors,
                                      bool abridge) {
  std::vector<Tensor> shown(tensors.begin(), tensors.end());
  for (Tensor& tensor : shown) {
    if (abridge) tensor = edges_of(tensor);
  }
  std::vector<Printout> printouts;
  for (Array& array : client.get(shown)) {
    printouts.push_back({std::move(array), tensors[printouts.size()].type()});
  }
  return printouts;
}

void print(const Printout& printout, bool aligned, std::ostream& out) {
  const Array& array = printout.elements;
  std::string text;
  visit_dtype(array.dtype(), [&]<class T>(T) {
    const std::span<const T> values = array.values<T>();
    std::size_t width = 0;
    for (const T value : aligned ? values : values.first(0)) {
      width = std::max(width, formats::to_text(value).size());
    }
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (i > 0) text += gap_before(i, array.shape(), printout.whole.shape);
      const std::size_t start = text.size();
      formats::append_text(text, values[i]);
      text.insert(start, width - std::min(width, text.size() - start), ' ');
      if (text.size() >= kPrintBlockBytes) out << std::exchange(text, {});
    }
    if (!values.empty()) text += '\n';
  });
  out << text;
  if (array.type() != printout.whole) {
    out << to_string(printout.whole) << ", abridged; -o FILE or a pipe gets all of it\n";
  }
}

}  // namespace telemat::cli
