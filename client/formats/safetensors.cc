#include "client/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "client/formats/elements.h"
#include "client/formats/keys.h"
#include "client/formats/words.h"
#include "core/shape.h"

namespace telemat::formats {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kLengthBytes = 8;
constexpr std::uint64_t kLongestJsonBytes = 100'000'000;  // The format's own limit.
constexpr const char* kMetadataKey = "__metadata__";

struct NamedType {
  std::string_view name;
  StoredType stored;
};

constexpr auto kNamedTypes = std::to_array<NamedType>({
    {"BOOL", {DType::kBool}},
    {"U8", {DType::kUInt8}},
    {"I8", {DType::kInt8}},
    {"I16", {DType::kInt16}},
    {"I32", {DType::kInt32}},
    {"I64", {DType::kInt64}},
    {"F16", {DType::kFloat16}},
    {"BF16", {DType::kBFloat16}},
    {"F32", {DType::kFloat32}},
    {"F64", {DType::kFloat64}},
    {"U16", {DType::kInt16, true}},
    {"U32", {DType::kInt32, true}},
    {"U64", {DType::kInt64, true}},
});

struct Entry {
  std::string dtype;
  Shape shape;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

struct Catalogue {
  std::vector<std::string> keys;
  std::vector<Entry> entries;
  Bytes data;
};

[[noreturn]] void bad_entry(const std::string& key, const char* fault) {
  refuse("its safetensors header is damaged: ", excerpt(key), " has ", fault);
}

Shape sizes_in(const Json& entry, const char* field, const std::string& key) {
  const auto found = entry.find(field);
  if (found == entry.end() || !found->is_array()) bad_entry(key, "no shape or no offsets");
  Shape sizes;
  for (const Json& size : *found) {
    if (!size.is_number_unsigned() || size.get<std::uint64_t>() > INT64_MAX) {
      bad_entry(key, "a size that is not a whole number");
    }
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

/// Tensors must cover the data exactly, which also tells when a file is not whole.
void check_coverage(const Catalogue& catalogue) {
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  ranges.reserve(catalogue.entries.size());
  for (const Entry& entry : catalogue.entries) ranges.emplace_back(entry.begin, entry.end);
  std::ranges::sort(ranges);
  std::uint64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered)
      refuse("its safetensors header is damaged: tensors overlap or leave gaps");
    covered = end;
  }
  if (covered == catalogue.data.size()) return;
  refuse(covered > catalogue.data.size() ? "it is cut short" : "it is too long",
         ": its tensors take ", covered, " bytes, and ", catalogue.data.size(),
         " follow the header");
}

Catalogue catalogue_of(const Bytes& file) {
  const auto length = element_at<std::uint64_t>(file.text(), 0);
  if (length > file.size() - kLengthBytes) refuse("it is cut short, within its header");
  if (length > kLongestJsonBytes) refuse("its safetensors header is longer than the format allows");
  const Json header = Json::parse(file.text().substr(kLengthBytes, length), nullptr, false);
  if (!header.is_object()) refuse("its safetensors header is damaged: it is not a JSON object");
  Catalogue catalogue{.data = file.part(kLengthBytes + length)};
  for (auto item = header.begin(); item != header.end(); ++item) {
    const std::string& key = item.key();
    if (key == kMetadataKey) continue;
    const auto dtype = item->find("dtype");
    if (dtype == item->end() || !dtype->is_string()) bad_entry(key, "no dtype");
    const Shape offsets = sizes_in(*item, "data_offsets", key);
    if (offsets.size() != 2 || offsets[0] > offsets[1]) bad_entry(key, "wrong offsets");
    catalogue.keys.push_back(key);
    catalogue.entries.push_back(
        {dtype->get<std::string>(), sizes_in(*item, "shape", key), offsets[0], offsets[1]});
  }
  check_coverage(catalogue);
  return catalogue;
}

}  // namespace

std::vector<std::string> safetensors_keys(const Bytes& file) { return catalogue_of(file).keys; }

Contents read_safetensors(const Bytes& file, const ReadOptions& options) {
  const Catalogue catalogue = catalogue_of(file);
  const std::size_t picked = pick_key(catalogue.keys, options.key);
  const Entry& entry = catalogue.entries[picked];
  const auto* named =
      std::ranges::find(kNamedTypes, std::string_view{entry.dtype}, &NamedType::name);
  if (named == kNamedTypes.end()) {
    refuse("it holds ", entry.dtype == "C64" ? "complex64" : excerpt(entry.dtype),
           " data, which telemat lacks");
  }
  Contents contents{{named->stored.dtype, entry.shape},
                    catalogue.data.part(entry.begin, entry.end - entry.begin)};
  if (const Status status = check_type(contents.type); !status.ok()) refuse(status.message());
  if (contents.type.size_bytes() != contents.elements.size()) {
    bad_entry(catalogue.keys[picked], "a shape that does not fit its offsets");
  }
  return convert(std::move(contents), named->stored, options);
}

void write_safetensors(const ArrayView& array, const std::string& key, const Sink& out) {
  if (key == kMetadataKey) refuse("safetensors keeps the key ", kMetadataKey, " for itself");
  const auto* named = std::ranges::find(kNamedTypes, array.type.dtype,
                                        [](const NamedType& each) { return each.stored.dtype; });
  Json header;
  header[key] = {{"dtype", named->name},
                 {"shape", array.type.shape},
                 {"data_offsets", {0, array.elements.size()}}};
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    refuse("a safetensors key must be UTF-8, and ", excerpt(key), " is not");
  }
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const std::uint64_t length = text.size();
  out({reinterpret_cast<const char*>(&length), kLengthBytes});
  out(text);
  out(array.elements);
}

}  // namespace telemat::formats
