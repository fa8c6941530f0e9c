#include "kernels/cuda/compiler.h"

#include <nvrtc.h>

#include <memory>
#include <vector>

#include "absl/strings/str_join.h"
#include "kernels/cuda/source.h"

namespace telemat::cuda {
namespace {

std::vector<std::string> options_for(int architecture) {
  // Only sm_90a has Hopper's tensor core instructions.
  const char* suffix = architecture == 90 ? "a" : "";
  // Contraction would skip the rounding between the nodes of a group.
  return {absl::StrCat("--gpu-architecture=sm_", architecture, suffix), "--std=c++20",
          "--fmad=false", "--device-as-default-execution-space"};
}

Status failure(nvrtcResult result, nvrtcProgram program) {
  std::string log;
  if (std::size_t size = 0; nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS && size > 1) {
    log.resize(size);
    nvrtcGetProgramLog(program, log.data());
    log.resize(std::min<std::size_t>(size - 1, 3000));
  }
  return error(reason::kInternalError, "a kernel did not compile: ", nvrtcGetErrorString(result),
               "\n", log);
}

}  // namespace

StatusOr<std::string> compile(const std::string& source, int architecture) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  nvrtcResult result =
      nvrtcCreateProgram(&program, source.c_str(), "module.cu", static_cast<int>(names.size()),
                         texts.data(), names.data());
  if (result != NVRTC_SUCCESS) return failure(result, nullptr);
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const std::vector<std::string> options = options_for(architecture);
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());

  std::size_t size = 0;
  result = nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  if (result == NVRTC_SUCCESS) result = nvrtcGetCUBINSize(program, &size);
  std::string cubin(size, '\0');
  if (result == NVRTC_SUCCESS) result = nvrtcGetCUBIN(program, cubin.data());
  if (result != NVRTC_SUCCESS) return failure(result, program);
  return cubin;
}

std::string compiler_identity(int architecture) {
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  std::string identity =
      absl::StrCat("nvrtc ", major, ".", minor, " ", absl::StrJoin(options_for(architecture), " "));
  for (const Header& header : embedded_headers()) {
    absl::StrAppend(&identity, " ", absl::Hex(std::hash<std::string_view>{}(header.text)));
  }
  return identity;
}

}  // namespace telemat::cuda
