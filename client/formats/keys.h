#pragma once

#include "client/formats/contents.h"

namespace telemat::formats {

/// Which of a file's arrays is meant: the one that has `key`, or with no key the only one.
std::size_t pick_key(const std::vector<std::string>& keys, const std::optional<std::string>& key);

/// The first few, in quotes.
std::string listed(const std::vector<std::string>& keys);

}  // namespace telemat::formats
