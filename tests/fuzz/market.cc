// A Matrix Market file, after its first two words.
#include "tests/fuzz/file_rules.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace telemat;
  const std::string input(reinterpret_cast<const char*>(data), size);
  fuzz::check_file("%%MatrixMarket matrix " + input, formats::Format::kMtx);
  return 0;
}
