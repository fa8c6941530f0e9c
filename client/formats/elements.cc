#include "client/formats/elements.h"

#include <algorithm>
#include <array>
#include <variant>

#include "absl/strings/str_join.h"
#include "client/formats/numbers.h"
#include "client/formats/words.h"

namespace telemat::formats {
namespace {

constexpr std::size_t kBlockElements = 8192;

/// Each of these holds every value of some stored types.
using WideBlock =
    std::variant<std::vector<std::int64_t>, std::vector<std::uint64_t>, std::vector<double>>;

template <class Wide, class T>
WideBlock widen_as(std::string_view block) {
  std::vector<Wide> wide(block.size() / sizeof(T));
  for (std::size_t i = 0; i < wide.size(); ++i) {
    if constexpr (std::is_same_v<T, bool>) {
      wide[i] = block[i] != 0 ? 1 : 0;
    } else {
      wide[i] = element_at<T>(block, i);  // NOLINT(bugprone-signed-char-misuse)
    }
  }
  return wide;
}

WideBlock widen(std::string_view block, const StoredType& stored) {
  return visit_dtype(stored.dtype, [&]<class T>(T) {
    if constexpr (kIsFloat<T>) {
      return widen_as<double, T>(block);
    } else {
      if constexpr (sizeof(T) > 1) {
        if (stored.is_unsigned) return widen_as<std::uint64_t, std::make_unsigned_t<T>>(block);
      }
      return widen_as<std::int64_t, T>(block);
    }
  });
}

template <std::size_t kWidth>
void reverse_each(std::string& block) {
  for (auto at = block.begin(); at != block.end(); at += kWidth) std::reverse(at, at + kWidth);
}

std::string index_of(std::size_t position, const Contents& contents) {
  const Shape& shape = contents.type.shape;
  Shape index(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = contents.column_major ? i : shape.size() - 1 - i;
    index[axis] = static_cast<std::int64_t>(position % shape[axis]);
    position /= shape[axis];
  }
  return "[" + absl::StrJoin(index, ", ") + "]";
}

DType signed_home_of(DType same_width) {
  return same_width == DType::kInt16 ? DType::kInt32 : DType::kInt64;
}

}  // namespace

Contents convert(Contents contents, const StoredType& stored, const ReadOptions& options) {
  const DType target =
      options.dtype.value_or(stored.is_unsigned ? signed_home_of(stored.dtype) : stored.dtype);
  const std::size_t width = size_of(stored.dtype);
  const bool same = target == stored.dtype && !stored.is_unsigned;
  const bool swapped = stored.big_endian && width > 1;
  if (same && !swapped) return contents;

  Spool spool;
  Sweep sweep(contents.elements);
  std::size_t position = 0;
  const auto store = [&]<class T, class Wide>(T, const std::vector<Wide>& wide) {
    std::array<T, kBlockElements> narrow;
    for (std::size_t i = 0; i < wide.size(); ++i, ++position) {
      const std::optional<T> value = narrowed<T>(wide[i]);
      if (!value) {
        refuse("its element ", index_of(position, contents), " is ", to_text(wide[i]), ", which ",
               name_of(target), " cannot hold",
               options.dtype ? "" : "; --dtype float64 reads these uint64 values, rounded");
      }
      narrow[i] = *value;
    }
    spool.append_values(std::span{narrow}.first(wide.size()));
  };
  std::string block;
  for (std::size_t at = 0; at < contents.elements.size(); at += block.size()) {
    block = contents.elements.text().substr(at, kBlockElements * width);
    sweep.reached(at);
    if (swapped)
      (width == 2 ? reverse_each<2> : width == 4 ? reverse_each<4> : reverse_each<8>)(block);
    if (same) {
      spool.append(block);
      continue;
    }
    std::visit(
        [&](const auto& wide) { visit_dtype(target, [&](auto zero) { store(zero, wide); }); },
        widen(block, stored));
  }
  if (stored.is_unsigned && !options.dtype) {
    options.notify(sentence("read uint", 8 * width, " as ", name_of(target)));
  }
  contents.elements.evict();
  contents.type.dtype = target;
  contents.elements = spool.finish();
  return contents;
}

}  // namespace telemat::formats
