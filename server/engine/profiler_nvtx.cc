#include <nvtx3/nvToolsExt.h>

#include "server/engine/profiler.h"

namespace telemat {

Profiler::Profiler() : domain_(nvtxDomainCreateA("telemat")) {}

Profiler::Range Profiler::begin(const std::string& name) const {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name.c_str();
  return nvtxDomainRangeStartEx(static_cast<nvtxDomainHandle_t>(domain_), &event);
}

void Profiler::end(Range range) const {
  nvtxDomainRangeEnd(static_cast<nvtxDomainHandle_t>(domain_), range);
}

}  // namespace telemat
