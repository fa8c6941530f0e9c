#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace telemat::formats {

/// Takes the bytes of a file, in order.
using Sink = std::function<void(std::string_view)>;

/// Writes what `fill` gives its sink to `path`, or to standard output for "-". A regular file
/// appears whole or not at all. Failures throw std::system_error.
void write_file(const std::string& path, const std::function<void(const Sink&)>& fill);

/// Throws what `write_file` would for a missing folder or a lack of permission.
void check_writable(const std::string& path);

}  // namespace telemat::formats
