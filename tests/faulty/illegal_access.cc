#include "tests/faulty/illegal_access.h"

#include "kernels/cuda/compiler.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/module.h"

namespace telemat::testing {

StatusOr<std::function<Status()>> prepare_illegal_access(int ordinal) {
  const char* source = R"(extern "C" __global__ void stray(int* nowhere) { *nowhere = 1; })";
  cudaDeviceProp properties{};
  RETURN_IF_ERROR(cuda::check(cudaGetDeviceProperties(&properties, ordinal), "opening a GPU"));
  RETURN_IF_ERROR(cuda::check(cudaSetDevice(ordinal), "opening a GPU"));
  ASSIGN_OR_RETURN(std::string cubin,
                   cuda::compile(source, properties.major * 10 + properties.minor));
  ASSIGN_OR_RETURN(const auto module, cuda::Module::load(std::move(cubin)));
  return std::function<Status()>([module] {
    const int* const nowhere = nullptr;
    RETURN_IF_ERROR(module->launch("stray", 1, 1, {static_cast<const void*>(&nowhere)}, nullptr));
    return cuda::check(cudaStreamSynchronize(nullptr), "running a stray kernel");
  });
}

}  // namespace telemat::testing
