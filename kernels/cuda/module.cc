#include "kernels/cuda/module.h"

#include <limits>
#include <vector>

#include "kernels/cuda/errors.h"

namespace telemat::cuda {

StatusOr<std::shared_ptr<const Module>> Module::load(std::string cubin) {
  const char* doing = "loading a kernel";
  auto module = std::make_shared<Module>();
  module->cubin_ = std::move(cubin);
  RETURN_IF_ERROR(check(cudaLibraryLoadData(&module->library_, module->cubin_.data(), nullptr,
                                            nullptr, 0, nullptr, nullptr, 0),
                        doing));
  unsigned count = 0;
  RETURN_IF_ERROR(check(cudaLibraryGetKernelCount(&count, module->library_), doing));
  std::vector<cudaKernel_t> kernels(count);
  RETURN_IF_ERROR(
      check(cudaLibraryEnumerateKernels(kernels.data(), count, module->library_), doing));
  for (cudaKernel_t kernel : kernels) {
    // Asking for the attributes loads the code now, and not during a job's first launch.
    cudaFuncAttributes attributes{};
    RETURN_IF_ERROR(check(cudaFuncGetAttributes(&attributes, kernel), doing));
    const char* name = nullptr;
    RETURN_IF_ERROR(check(cudaFuncGetName(&name, kernel), doing));
    module->kernels_.emplace(name, kernel);
  }
  return {std::move(module)};
}

Module::~Module() {
  if (library_ != nullptr) check(cudaLibraryUnload(library_), "unloading a kernel").IgnoreError();
}

Status Module::launch(std::string_view kernel, Index columns, Index rows,
                      std::initializer_list<const void*> arguments, cudaStream_t stream,
                      BlockSize block) const {
  const auto found = kernels_.find(kernel);
  if (found == kernels_.end() || columns > std::numeric_limits<int>::max()) {
    return error(reason::kInternalError, "cannot launch ", std::string(kernel), " on ", columns,
                 " blocks");
  }
  if (block.shared_bytes > 0) {
    RETURN_IF_ERROR(
        check(cudaFuncSetAttribute(found->second, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   block.shared_bytes),
              "giving a kernel its shared memory"));
  }
  const dim3 grid(static_cast<unsigned>(columns), static_cast<unsigned>(rows));
  return check(cudaLaunchKernel(found->second, grid, dim3(block.threads),
                                const_cast<void**>(arguments.begin()), block.shared_bytes, stream),
               "launching a kernel");
}

}  // namespace telemat::cuda
