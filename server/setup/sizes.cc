#include "server/setup/sizes.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace telemat {

StatusOr<std::size_t> parse_size(const std::string& text, std::size_t least, std::size_t most) {
  static const std::map<std::string, double> units{
      {"", 1},         {"b", 1},    {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30},
      {"tib", 0x1p40}, {"kb", 1e3}, {"mb", 1e6},     {"gb", 1e9},     {"tb", 1e12}};
  const std::size_t split = std::min(text.find_first_not_of("0123456789. "), text.size());
  const auto unit = units.find(absl::AsciiStrToLower(text.substr(split)));
  double number = 0;
  if (unit == units.end() || !absl::SimpleAtod(text.substr(0, split), &number)) {
    return absl::InvalidArgumentError(quote(text) + " is not a size, such as 64MiB");
  }
  const double bytes = std::round(number * unit->second);
  if (bytes < static_cast<double>(least) || bytes > static_cast<double>(most) || bytes >= 0x1p64) {
    return absl::InvalidArgumentError(absl::StrCat(
        quote(text), " is not between ", format_bytes(least), " and ", format_bytes(most)));
  }
  return static_cast<std::size_t>(bytes);
}

}  // namespace telemat
