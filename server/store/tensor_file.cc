#include "server/store/tensor_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/shape.h"
#include "server/store/checksum.h"
#include "server/store/stored_file.h"

namespace telemat {
namespace {

using HeaderJson = nlohmann::json;

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::size_t kLongestDecimal = 20;

/// In the order of DType.
constexpr std::array kSafetensorsTypes{"BOOL", "U8",  "I8",   "I16", "I32",
                                       "I64",  "F16", "BF16", "F32", "F64"};

const char* stored_name_of(DType dtype) {
  return kSafetensorsTypes.at(static_cast<std::size_t>(dtype) - 1);
}

const char* sharding_of(const FileHeader& header) { return header.sharded ? "rows" : "none"; }

std::string crc_text(std::uint32_t crc) { return absl::StrFormat("%08x", crc); }

std::string crc_of_fields(const FileHeader& header) {
  std::string text;
  for (const std::string& field :
       {absl::StrCat(kFileFormat), header.tenant, header.name, absl::StrCat(header.generation),
        std::string(sharding_of(header)), crc_text(header.data_crc),
        std::string(stored_name_of(header.type.dtype)), absl::StrJoin(header.type.shape, ",")}) {
    absl::StrAppend(&text, field.size(), ":", field, ",");
  }
  return crc_text(crc_of(std::as_bytes(std::span{text})));
}

template <class... Parts>
Status header_fault(const Parts&... parts) {
  return error(reason::kDamagedFile, parts...);
}

Status bad_field(const char* key) { return header_fault("its header has no valid ", key); }

/// The length of the JSON. `start` must have the bytes that give it.
std::uint64_t json_length(std::string_view start) {
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  return length;
}

/// Null if there is none.
const HeaderJson& member_of(const HeaderJson& object, const char* key) {
  static const HeaderJson kNone;
  const auto found = object.find(key);
  return found == object.end() ? kNone : *found;
}

StatusOr<std::string> text_field(const HeaderJson& object, const char* key) {
  const HeaderJson& value = member_of(object, key);
  if (!value.is_string()) return bad_field(key);
  return value.get<std::string>();
}

StatusOr<std::uint64_t> number_field(const HeaderJson& object, const char* key) {
  ASSIGN_OR_RETURN(const std::string text, text_field(object, key));
  const std::uint64_t number = parse_decimal(text).value_or(0);
  if (number == 0) return bad_field(key);
  return number;
}

StatusOr<Shape> list_field(const HeaderJson& object, const char* key) {
  const HeaderJson& list = member_of(object, key);
  if (!list.is_array() || list.size() > kMaxAxes) return bad_field(key);
  Shape numbers;
  for (const HeaderJson& item : list) {
    if (!item.is_number_unsigned() || item.get<std::uint64_t>() > kMaxTensorBytes) {
      return bad_field(key);
    }
    numbers.push_back(item.get<std::int64_t>());
  }
  return numbers;
}

StatusOr<TensorType> parse_stored_type(const HeaderJson& tensor) {
  ASSIGN_OR_RETURN(const std::string dtype, text_field(tensor, "dtype"));
  const auto known = std::ranges::find(kSafetensorsTypes, dtype);
  if (known == kSafetensorsTypes.end()) return bad_field("dtype");
  TensorType type{static_cast<DType>(known - kSafetensorsTypes.begin() + 1)};
  ASSIGN_OR_RETURN(type.shape, list_field(tensor, "shape"));
  if (!check_type(type).ok()) return bad_field("shape");
  ASSIGN_OR_RETURN(const Shape offsets, list_field(tensor, "data_offsets"));
  if (offsets != Shape{0, static_cast<std::int64_t>(type.size_bytes())}) {
    return header_fault("its header's data_offsets do not fit ", to_string(type));
  }
  return type;
}

StatusOr<FileHeader> parse_fields(const HeaderJson& json) {
  const HeaderJson& metadata = member_of(json, "__metadata__");
  ASSIGN_OR_RETURN(const std::uint64_t format, number_field(metadata, "telemat_format"));
  if (format > kFileFormat) {
    return header_fault("it has format version ", format, ", and this server reads up to ",
                        kFileFormat, ", so it needs a newer one");
  }
  if (json.size() != 2) return header_fault("its header does not describe exactly one tensor");
  FileHeader header;
  ASSIGN_OR_RETURN(header.type, parse_stored_type(member_of(json, "tensor")));
  ASSIGN_OR_RETURN(header.tenant, text_field(metadata, "tenant"));
  ASSIGN_OR_RETURN(header.name, text_field(metadata, "name"));
  ASSIGN_OR_RETURN(header.generation, number_field(metadata, "generation"));
  ASSIGN_OR_RETURN(const std::string sharding, text_field(metadata, "sharding"));
  header.sharded = sharding == "rows";
  if (sharding != sharding_of(header)) return bad_field("sharding");
  ASSIGN_OR_RETURN(const std::string data_crc, text_field(metadata, "data_crc32"));
  if (!absl::SimpleHexAtoi(data_crc, &header.data_crc) || crc_text(header.data_crc) != data_crc ||
      (header.type.size_bytes() == 0 && header.data_crc != 0)) {
    return bad_field("data_crc32");
  }
  ASSIGN_OR_RETURN(const std::string header_crc, text_field(metadata, "header_crc32"));
  if (header_crc != crc_of_fields(header)) {
    return header_fault("its header does not match its checksum");
  }
  return header;
}

}  // namespace

StatusOr<std::string> encode_header(const FileHeader& header) {
  const std::string generation = absl::StrCat(header.generation);
  HeaderJson json;
  json["__metadata__"] = {{"telemat_format", absl::StrCat(kFileFormat)},
                          {"tenant", header.tenant},
                          {"name", header.name},
                          {"generation", generation},
                          {"sharding", sharding_of(header)},
                          {"data_crc32", crc_text(header.data_crc)},
                          {"header_crc32", crc_of_fields(header)}};
  json["tensor"] = {{"dtype", stored_name_of(header.type.dtype)},
                    {"shape", header.type.shape},
                    {"data_offsets", {0, header.type.size_bytes()}}};
  std::string bytes(kLengthBytes, '\0');
  try {
    bytes += json.dump();
  } catch (const HeaderJson::type_error&) {
    return error(reason::kBadName, "a durable tensor's name and tenant must be UTF-8");
  }
  bytes.resize(round_up(bytes.size() + kLongestDecimal - generation.size(), kHeaderAlignment), ' ');
  if (bytes.size() > kLargestHeaderBytes) {
    return error(reason::kBadName, "the tenant's name is too long for a durable tensor's file");
  }
  const std::uint64_t length = bytes.size() - kLengthBytes;
  std::memcpy(bytes.data(), &length, kLengthBytes);
  return bytes;
}

std::size_t bytes_to_parse(std::string_view start) {
  if (start.size() < kLengthBytes || json_length(start) > kLargestHeaderBytes - kLengthBytes) {
    return kLengthBytes;
  }
  return kLengthBytes + json_length(start);
}

StatusOr<FileHeader> parse_header(std::string_view start, std::uint64_t file_bytes) {
  const std::size_t size = bytes_to_parse(start);
  if (size > start.size() || size > file_bytes) {
    return header_fault("it ends within its header, after ", file_bytes, " bytes");
  }
  if (json_length(start) != size - kLengthBytes) {
    return header_fault("it does not start with the length of a header");
  }
  const std::string_view text = start.substr(kLengthBytes, size - kLengthBytes);
  const HeaderJson json = HeaderJson::parse(text.begin(), text.end(), nullptr, false);
  // The library would stop at a zero byte.
  if (!json.is_object() || text.find('\0') != std::string_view::npos) {
    return header_fault("its header is not a JSON object");
  }
  ASSIGN_OR_RETURN(FileHeader header, parse_fields(json));
  if (file_bytes - size != header.type.size_bytes()) {
    return header_fault("it has ", file_bytes - size, " bytes of elements, and ",
                        quote(header.name), " takes ", header.type.size_bytes());
  }
  return header;
}

}  // namespace telemat
