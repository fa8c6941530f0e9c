#pragma once

#include "client/formats/contents.h"

namespace telemat::formats {

/// Reads a file in whichever format its content shows. The result may share its bytes.
Contents read_array(const Bytes& file, const ReadOptions& options);

/// The keys of a .npz or safetensors file, and none for anything else.
std::vector<std::string> keys_in(const Bytes& file);

}  // namespace telemat::formats
