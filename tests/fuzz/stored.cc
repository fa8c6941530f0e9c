// The header and the name of a durable tensor's file.
#include <fuzzer/FuzzedDataProvider.h>

#include "core/shape.h"
#include "server/store/stored_file.h"
#include "tests/fuzz/require.h"

namespace telemat::fuzz {
namespace {

constexpr std::size_t kPrefixBytes = sizeof(std::uint64_t);

/// The size of the elements in the seeds.
constexpr std::uint64_t kSeedBytes = 24;

std::string with_length(std::string_view json) {
  const std::uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), kPrefixBytes).append(json);
}

std::optional<FileHeader> parsed(std::string_view start, std::uint64_t file_bytes) {
  require(bytes_to_parse(start) <= kLargestHeaderBytes, "a header is bounded");
  const StatusOr<FileHeader> header = parse_header(start, file_bytes);
  if (!passes(header.status())) {
    require(has_reason(header.status(), reason::kDamagedFile), "a refusal is of a damaged file");
    return std::nullopt;
  }
  require(check_type(header->type).ok(), "a stored type is valid");
  require(bytes_to_parse(start) + header->type.size_bytes() == file_bytes, "a file is whole");
  return *header;
}

/// Without its padding, which would take most of the time. Empty if it cannot be written.
std::string written_and_read_back(const FileHeader& header) {
  const StatusOr<std::string> bytes = encode_header(header);
  if (!passes(bytes.status())) return {};
  require(bytes->size() % kHeaderAlignment == 0 && bytes_to_parse(*bytes) == bytes->size(),
          "the elements are aligned");
  const std::size_t end = bytes->find_last_not_of(' ') + 1;
  const std::string brief = with_length(bytes->substr(kPrefixBytes, end - kPrefixBytes));
  require(parsed(brief, brief.size() + header.type.size_bytes()) == header, "it reads back");
  return brief;
}

/// Chance seldom finds a header that matches its checksum, so this writes one and damages it.
void damage_a_header(FuzzedDataProvider input) {
  FileHeader header{input.ConsumeRandomLengthString(8), input.ConsumeRandomLengthString(24),
                    input.ConsumeIntegralInRange<std::uint64_t>(1, UINT64_MAX)};
  header.type.dtype = static_cast<DType>(input.ConsumeIntegralInRange(1, 10));
  header.type.shape.resize(input.ConsumeIntegralInRange(0, kMaxAxes));
  for (std::int64_t& length : header.type.shape) length = input.ConsumeIntegral<std::uint8_t>();
  if (!check_type(header.type).ok()) return;
  header.sharded = input.ConsumeBool();
  if (header.type.size_bytes() > 0) header.data_crc = input.ConsumeIntegral<std::uint32_t>();
  std::string bytes = written_and_read_back(header);
  if (bytes.empty()) return;
  const auto at = input.ConsumeIntegralInRange<std::size_t>(0, bytes.size() - 1);
  bytes[at] = input.ConsumeIntegral<char>();
  require(parsed(bytes, bytes.size() + header.type.size_bytes()).value_or(header) == header,
          "a changed byte is noticed, or changes nothing");
}

}  // namespace
}  // namespace telemat::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace telemat;
  using namespace telemat::fuzz;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (text.starts_with('!')) {
    damage_a_header({data + 1, size - 1});
    return 0;
  }
  const std::string framed = with_length(text);
  for (const auto& header : {parsed(text, size), parsed(framed, framed.size() + kSeedBytes)}) {
    if (header) require(!written_and_read_back(*header).empty(), "what was read can be written");
  }
  if (const std::optional<FileId> id = FileId::parse(text, kLiveEnding)) {
    require(id->name() == text && text.find('/') == std::string_view::npos, "a name is exact");
  }
  return 0;
}
