#include "server/engine/profiler.h"

namespace telemat {

Profiler::Profiler() = default;
Profiler::Range Profiler::begin(const std::string& /*name*/) const { return 0; }
void Profiler::end(Range /*range*/) const {}

}  // namespace telemat
