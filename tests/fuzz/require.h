#pragma once

#include <cstdlib>
#include <iostream>
#include <string_view>

#include "core/error.h"

namespace telemat::fuzz {

/// Ends the process unless `rule` holds, so that libFuzzer saves the input.
inline void require(bool holds, std::string_view rule) {
  if (holds) return;
  std::cerr << "this does not hold: " << rule << '\n';
  std::abort();
}

/// Whether `status` is OK. If not, it must blame the input, and in words.
inline bool passes(const Status& status) {
  if (status.ok()) return true;
  require(!status.message().empty() && !absl::IsInternal(status) && !absl::IsUnknown(status),
          "a refusal is clear: " + status.ToString());
  return false;
}

}  // namespace telemat::fuzz
