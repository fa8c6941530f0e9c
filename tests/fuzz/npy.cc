// A .npy file, after its mark.
#include "tests/fuzz/file_rules.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace telemat;
  const std::string input(reinterpret_cast<const char*>(data), size);
  fuzz::check_file("\x93NUMPY" + input, formats::Format::kNpy);
  fuzz::check_file("\x93NUMPY" + input, formats::Format::kNpy,
                   {.dtype = static_cast<DType>(1 + size % 10)});
  return 0;
}
