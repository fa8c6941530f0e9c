#include "tests/fuzz/file_rules.h"

#include <algorithm>

#include "client/formats/elements.h"
#include "client/formats/read.h"
#include "core/shape.h"
#include "tests/fuzz/require.h"

namespace telemat::fuzz {
namespace {

using formats::Contents;

void require_safe_text(std::string_view text) {
  const auto is_control = [](unsigned char each) { return each < ' ' || each == 0x7f; };
  require(!text.empty() && std::ranges::none_of(text, is_control), "a message is one clean line");
}

bool same_values(const Contents& a, const Contents& b) {
  if (a.elements.text() == b.elements.text()) return true;
  if (a.type.dtype != b.type.dtype || a.elements.size() != b.elements.size()) return false;
  return visit_dtype(a.type.dtype, [&]<class T>(T) {
    for (std::size_t i = 0; i < a.elements.size() / sizeof(T); ++i) {
      const auto bits = [&](const Contents& of) {
        return of.elements.text().substr(i * sizeof(T), sizeof(T));
      };
      if (bits(a) == bits(b)) continue;
      if constexpr (formats::kIsFloat<T>) {
        const auto is_nan = [&](const Contents& of) {
          return std::isnan(static_cast<double>(formats::element_at<T>(bits(of), 0)));
        };
        if (is_nan(a) && is_nan(b)) continue;
      }
      return false;
    }
    return true;
  });
}

}  // namespace

void check_file(const std::string& file, formats::Format format,
                const formats::ReadOptions& options) {
  formats::ReadOptions bounded = options;
  bounded.most_dense_bytes = std::size_t{16} << 10;
  bounded.notify = require_safe_text;
  // A block of just this size, so that ASan sees any read beyond it.
  const std::vector<char> exact(file.begin(), file.end());
  Contents first;
  try {
    first = formats::read_array(formats::Bytes(std::as_bytes(std::span(exact))), bounded);
  } catch (const std::runtime_error& refusal) {
    return require_safe_text(refusal.what());
  }
  const TensorType& type = first.type;
  require(check_type(type).ok() && first.elements.size() == type.size_bytes(), "it is whole");

  // Other formats' files come here too, and only safetensors holds whatever those may.
  const bool is_text = format >= formats::Format::kMtx;
  if (is_text && (type.shape.size() != 2 || type.elements() == 0)) return;
  if (type.dtype == DType::kBool && is_text && !first.from_table) return;
  if (type.dtype == DType::kBFloat16 && !is_text) format = formats::Format::kSafetensors;
  std::string written;
  formats::write_array({type, first.elements.text()}, {.format = format},
                       [&](std::string_view bytes) { written += bytes; });
  const Contents second = formats::read_array(formats::Bytes(written), {.dtype = type.dtype});
  require(second.type == type && same_values(first, second), "it reads back");
}

}  // namespace telemat::fuzz
