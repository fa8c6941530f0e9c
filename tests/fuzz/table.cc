// Delimited text, as it is and with some flags.
#include <array>

#include "tests/fuzz/file_rules.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace telemat;
  const std::string input(reinterpret_cast<const char*>(data), size);
  constexpr std::array kFormats{formats::Format::kCsv, formats::Format::kCsv2,
                                formats::Format::kTsv, formats::Format::kTxt};
  const formats::Format format = kFormats[size % kFormats.size()];
  fuzz::check_file(input, format);
  const std::size_t choice = std::hash<std::string>()(input);
  formats::ReadOptions options;
  if ((choice & 1) != 0) options.text.missing = (choice & 2) != 0 ? "nan" : "skip";
  if ((choice & 4) != 0) options.text.decimal = (choice & 8) != 0 ? '.' : ',';
  if ((choice & 16) != 0) options.text.header_lines = (choice >> 16) % 3;
  if ((choice & 96) == 0) options.text.columns = {(choice & 128) != 0 ? "a" : "2-"};
  if ((choice & 256) != 0) options.text.delimiter = ",; \t"[(choice >> 24) % 4];
  if ((choice & 3072) == 0) options.text.comment = (choice & 4096) != 0 ? "" : ";";
  if ((choice & 512) != 0) options.dtype = static_cast<DType>(1 + (choice >> 32) % 10);
  fuzz::check_file(input, format, options);
  return 0;
}
