#include "tests/faulty/illegal_access.h"

namespace telemat::testing {

StatusOr<std::function<Status()>> prepare_illegal_access(int /*ordinal*/) {
  return absl::UnavailableError("this build has no CUDA");
}

}  // namespace telemat::testing
