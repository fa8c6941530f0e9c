#pragma once

#include "client/formats/bytes.h"

namespace telemat::formats {

/// The text with no byte-order mark, and as UTF-8 if it was UTF-16 or UTF-32. Other encodings stay
/// as they are, since their digits are ASCII's. Refuses what is not text.
Bytes decode_text(const Bytes& file);

}  // namespace telemat::formats
