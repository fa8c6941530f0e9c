#include "client/formats/keys.h"

#include <algorithm>

#include "client/formats/words.h"

namespace telemat::formats {

std::string listed(const std::vector<std::string>& keys) {
  constexpr std::size_t kMostListed = 12;
  std::string text;
  for (std::size_t i = 0; i < std::min(keys.size(), kMostListed); ++i) {
    text += sentence(i > 0 ? ", " : "", excerpt(keys[i]));
  }
  if (keys.size() > kMostListed) text += sentence(" and ", keys.size() - kMostListed, " more");
  return text;
}

std::size_t pick_key(const std::vector<std::string>& keys, const std::optional<std::string>& key) {
  if (keys.empty()) refuse("it holds no arrays");
  if (!key) {
    if (keys.size() == 1) return 0;
    refuse("it holds ", keys.size(), " arrays, so pick one as FILE:KEY; they are ", listed(keys));
  }
  const auto copies = std::ranges::count(keys, *key);
  if (copies > 1) refuse("it holds ", copies, " arrays named ", excerpt(*key));
  if (copies == 1) return std::ranges::find(keys, *key) - keys.begin();
  std::vector<std::string> alike = keys;
  std::ranges::stable_partition(
      alike, [&](const std::string& each) { return each.find(*key) != std::string::npos; });
  refuse("it has no array ", excerpt(*key), "; it has ", listed(alike));
}

}  // namespace telemat::formats
