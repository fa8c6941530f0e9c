#include "client/formats/read.h"

#include <array>

#include "client/formats/delimited.h"
#include "client/formats/encoding.h"
#include "client/formats/gzip.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/safetensors.h"
#include "client/formats/words.h"
#include "client/formats/zip.h"

namespace telemat::formats {
namespace {

struct Foreign {
  std::string_view magic;
  const char* what;
};

constexpr auto kForeign = std::to_array<Foreign>({
    {"\x89HDF", "HDF5; save the array with numpy.save"},
    {"MATLAB ", "a MATLAB file; save the matrix with writematrix"},
    {"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"},
    {"PAR1\x15", "Parquet; save the table as CSV, or its values with numpy.save"},
    {"ARROW1", "an Arrow file; save the table as CSV, or its values with numpy.save"},
    {"GGUF", "GGUF; save the tensor with safetensors"},
    {"RDX3\n", "R data; save the matrix with write.csv"},
    {"\x80\x02", "a pickle, which telemat never loads; save the array with numpy.save"},
    {"\x80\x03", "a pickle, which telemat never loads; save the array with numpy.save"},
    {"\x80\x04", "a pickle, which telemat never loads; save the array with numpy.save"},
    {"\x80\x05", "a pickle, which telemat never loads; save the array with numpy.save"},
    {"BZh91AY", "compressed with bzip2; pipe it through bzcat"},
    {"\xfd\x37zXZ", "compressed with xz; pipe it through xzcat"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through zstdcat"},
    {"version https://git-lfs", "a Git LFS pointer; fetch the file with git lfs pull"},
});

void refuse_foreign(std::string_view file) {
  for (const auto& [magic, what] : kForeign) {
    if (file.starts_with(magic)) refuse("it is ", what);
  }
  if (file.size() >= 512 && file.substr(257).starts_with("ustar")) {
    refuse("it is a tar archive; unpack it first");
  }
  if (is_gzip(file) || is_zip(file)) refuse("it is packed several times over; unpack it first");
}

/// A safetensors file starts with a length, which may look like any format's mark.
Bytes unpacked(const Bytes& file) {
  return is_gzip(file.text()) && !is_safetensors(file.text()) ? gunzip(file) : file;
}

}  // namespace

Contents read_array(const Bytes& file, const ReadOptions& options) {
  Bytes bytes = unpacked(file);
  file.evict();
  if (is_safetensors(bytes.text())) return read_safetensors(bytes, options);
  if (is_zip(bytes.text())) {
    bytes = unzip(bytes, options.key);
    if (is_safetensors(bytes.text())) {
      ReadOptions inner = options;
      inner.key.reset();
      return read_safetensors(bytes, inner);
    }
  } else if (options.key) {
    refuse("it has no array ", excerpt(*options.key), "; only .npz and safetensors have keys");
  }
  if (bytes.size() == 0) refuse("it is empty");
  if (kNpyMagic.starts_with(bytes.text().substr(0, kNpyMagic.size()))) {
    return read_npy(bytes, options);
  }
  refuse_foreign(bytes.text());
  bytes = decode_text(bytes);
  return (is_matrix_market(bytes.text()) ? read_matrix_market : read_delimited)(bytes, options);
}

std::vector<std::string> keys_in(const Bytes& file) {
  const Bytes bytes = unpacked(file);
  if (is_safetensors(bytes.text())) return safetensors_keys(bytes);
  return is_zip(bytes.text()) ? zip_keys(bytes) : std::vector<std::string>();
}

}  // namespace telemat::formats
