#include "client/formats/write.h"

#include <array>

#include "client/formats/delimited.h"
#include "client/formats/elements.h"
#include "client/formats/gzip.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/safetensors.h"
#include "client/formats/words.h"
#include "client/formats/zip.h"

namespace telemat::formats {
namespace {

void write_plain(const ArrayView& array, const WriteOptions& options, const Sink& out) {
  switch (options.format) {
    case Format::kNpy:
      out(npy_header(array.type));
      return out(array.elements);
    case Format::kNpz:
      return write_npz(array, options.key.value_or("arr_0"), out);
    case Format::kSafetensors:
      return write_safetensors(array, options.key.value_or("tensor"), out);
    case Format::kMtx:
      return write_matrix_market(array, out);
    case Format::kCsv:
      return write_delimited(array, ',', '.', out);
    case Format::kCsv2:
      return write_delimited(array, ';', ',', out);
    case Format::kTsv:
      return write_delimited(array, '\t', '.', out);
    case Format::kTxt:
      return write_delimited(array, ' ', '.', out);
  }
}

}  // namespace

std::string_view name_of(Format format) {
  constexpr std::array kNames{"", "npy", "npz", "safetensors", "mtx", "csv", "csv2", "tsv", "txt"};
  const auto index = static_cast<std::size_t>(format);
  return index < kNames.size() ? kNames[index] : "";
}

void check_fits(const TensorType& type, Format format) {
  if (format < Format::kMtx) return;
  if (type.shape.size() > 2) {
    refuse(name_of(format), " holds at most two axes, and the result is ", to_string(type),
           "; reshape it, or write .npy");
  }
  if (format != Format::kMtx && type.elements() == 0) {
    refuse(name_of(format), " cannot hold the empty ", to_string(type), "; write .npy");
  }
}

void write_array(const ArrayView& array, const WriteOptions& options, const Sink& out) {
  check_fits(array.type, options.format);
  if (array.type.dtype == DType::kBFloat16 && options.format <= Format::kNpz) {
    options.notify("NumPy has no bfloat16, so the same values are written as float32");
    const Contents wide = convert({array.type, Bytes(std::as_bytes(std::span(array.elements)))},
                                  {DType::kBFloat16}, {.dtype = DType::kFloat32});
    return write_array({wide.type, wide.elements.text()}, options, out);
  }
  if (!options.gzipped) return write_plain(array, options, out);
  gzip(out, [&](const Sink& plain) { write_plain(array, options, plain); });
}

}  // namespace telemat::formats
