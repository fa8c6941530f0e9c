// A safetensors file's header, a line end, and its data.
#include "tests/fuzz/file_rules.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace telemat;
  const std::string input(reinterpret_cast<const char*>(data), size);
  const std::uint64_t length = std::min(input.find('\n'), size);
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  file += std::string(input).erase(length, 1);
  fuzz::check_file(file, formats::Format::kSafetensors);
  fuzz::check_file(file, formats::Format::kSafetensors, {.key = "a"});
  return 0;
}
