#include "server/store/stored_file.h"

#include <openssl/sha.h>

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"

namespace telemat {
namespace {

constexpr std::size_t kKeyPartDigits = 32;
constexpr std::size_t kFileKeyBytes = 2 * kKeyPartDigits + 1;

std::string key_part(const std::string& text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), kKeyPartDigits / 2});
}

bool is_key_part(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::string file_key_prefix(const Tenant& tenant) { return key_part(tenant) + "-"; }

std::string file_key(const Tenant& tenant, const std::string& name) {
  return file_key_prefix(tenant) + key_part(name);
}

std::optional<std::uint64_t> parse_decimal(std::string_view text) {
  std::uint64_t number = 0;
  if (!absl::SimpleAtoi(std::string(text), &number) || absl::StrCat(number) != text) return {};
  return number;
}

std::string FileId::name(const char* ending) const {
  return absl::StrCat(key, "-", generation, ending);
}

std::optional<FileId> FileId::parse(std::string_view name, std::string_view ending) {
  if (!name.ends_with(ending)) return {};
  name.remove_suffix(ending.size());
  if (name.size() <= kFileKeyBytes || name[kKeyPartDigits] != '-' || name[kFileKeyBytes] != '-' ||
      !is_key_part(name.substr(0, kKeyPartDigits)) ||
      !is_key_part(name.substr(kKeyPartDigits + 1, kKeyPartDigits))) {
    return {};
  }
  const std::optional<std::uint64_t> generation = parse_decimal(name.substr(kFileKeyBytes + 1));
  if (generation.value_or(0) == 0) return {};
  return FileId{std::string(name.substr(0, kFileKeyBytes)), *generation};
}

Status damage_error(const std::string& name, const FileId& file, const std::string& fault) {
  return error(reason::kDamagedFile, quote(name), " cannot be read from ", file.name(),
               " in the data folder: ", fault,
               "; replace or delete the tensor, or restore the file and restart the server");
}

}  // namespace telemat
