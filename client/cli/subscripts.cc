#include "client/cli/subscripts.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/indexing.h"

namespace telemat::cli {
namespace {

std::int64_t position(const Value& index, std::int64_t length) {
  const std::int64_t at = to_integer(index);
  if (at < -length || at >= length) {
    throw ExpressionError(index.offset,
                          absl::StrCat("index ", at, " is out of range for a length of ", length),
                          ExpressionError::Cause::kOperands);
  }
  return at < 0 ? at + length : at;
}

Content pick(const Sequence& sequence, const Value& index) {
  const std::int64_t length = std::ssize(sequence.items);
  if (!index.is<Range>()) return sequence.items[position(index, length)].content;
  const Stride stride = resolve_range(*index.as<Range>(), length);
  Sequence part{sequence.kind == Sequence::Kind::kTopK ? Sequence::Kind::kTuple : sequence.kind};
  part.items.reserve(stride.count);
  for (std::int64_t i = 0; i < stride.count; ++i) {
    part.items.push_back(sequence.items[stride.first + i * stride.step]);
  }
  return part;
}

bool is_array(const Value& item) { return item.is<Tensor>() || item.is<Sequence>(); }

/// Whether the integers and the array stand side by side. If not, NumPy puts the array's axes
/// first.
bool picks_are_adjacent(std::span<const Value> items) {
  const auto picks = [](const Value& item) { return item.is<Number>() || is_array(item); };
  const auto end_of_run = std::find_if_not(std::ranges::find_if(items, picks), items.end(), picks);
  return std::none_of(end_of_run, items.end(), picks);
}

/// The axes that no item names, and that an ellipsis therefore stands for.
std::size_t spare_axes(const Tensor& tensor, std::span<const Value> items) {
  std::size_t spare = tensor.shape().size();
  bool ellipsis = false;
  for (const Value& item : items) {
    if (item.is<Ellipsis>()) {
      if (ellipsis) throw ExpressionError(item.offset, "an index can have only one ellipsis");
      ellipsis = true;
    } else if (!item.is<None>() && spare-- == 0) {
      throw ExpressionError(item.offset, "too many indices for " + to_string(tensor.type()),
                            ExpressionError::Cause::kOperands);
    }
  }
  return spare;
}

Tensor take_by(const Client& client, Tensor tensor, const Value& array, int axis, bool in_place) {
  Tensor indices = to_indices(client, array);
  if (indices.dtype() == DType::kBool) {
    throw ExpressionError(array.offset, "a mask cannot be an index; use where(mask, a, b)");
  }
  const auto rank = std::ssize(indices.shape());
  Tensor taken = take(std::move(tensor), std::move(indices), axis);
  if (in_place) return taken;
  Axes order(taken.shape().size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + rank);
  return transpose(std::move(taken), order);
}

Tensor pick(const Client& client, Tensor tensor, std::span<const Value> items) {
  const Shape lengths = tensor.shape();
  const std::size_t spare = spare_axes(tensor, items);
  std::vector<Range> ranges;
  Shape shape;
  const auto keep = [&](const Range& range) {
    shape.push_back(resolve_range(range, lengths[ranges.size()]).count);
    ranges.push_back(range);
  };
  const Value* array = nullptr;
  int array_axis = 0;
  for (const Value& item : items) {
    if (item.is<None>()) {
      shape.push_back(1);
    } else if (item.is<Ellipsis>()) {
      for (std::size_t i = 0; i < spare; ++i) keep({});
    } else if (item.is<Range>()) {
      keep(*item.as<Range>());
    } else if (!is_array(item)) {
      const std::int64_t at = position(item, lengths[ranges.size()]);
      ranges.push_back({at, at + 1});
    } else if (array) {
      throw ExpressionError(item.offset,
                            "only one index can be a tensor or list; see take_along_axis");
    } else {
      array = &item;
      array_axis = static_cast<int>(shape.size());
      keep({});
    }
  }
  while (ranges.size() < lengths.size()) keep({});
  if (ranges != std::vector<Range>(ranges.size())) tensor = slice(std::move(tensor), ranges);
  if (shape != tensor.shape()) tensor = reshape(std::move(tensor), shape);
  if (!array) return tensor;
  return take_by(client, std::move(tensor), *array, array_axis, picks_are_adjacent(items));
}

}  // namespace

Content subscript(const Client& client, const Value& subject, const Value& index) {
  if (const Sequence* const sequence = subject.as<Sequence>()) return pick(*sequence, index);
  if (!subject.is<Tensor>()) throw mismatch(subject, "a tensor to index");
  const Sequence* const several = index.as<Sequence>();
  const bool tuple = several && several->kind == Sequence::Kind::kTuple;
  return pick(client, *subject.as<Tensor>(), tuple ? several->items : std::span{&index, 1});
}

}  // namespace telemat::cli
