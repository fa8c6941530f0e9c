// Square brackets after a value.
#pragma once

#include "client/cli/values.h"

namespace telemat::cli {

/// `subject[index]`, as NumPy has it for a tensor and Python for a tuple or list.
Content subscript(const Client& client, const Value& subject, const Value& index);

}  // namespace telemat::cli
