// cuBLASLt. Only a product's handle, stream and addresses are checked; its description is not.
#include <cstring>

#include "tests/stand_in/machine.h"

using namespace telemat::stand_in;

namespace {

cublasStatus_t blas_call(const std::function<void(Machine&)>& body) {
  return call(body) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

void check_current(Machine& machine, cublasLtHandle_t handle) {
  if (machine.blas_handles.at(handle)->gpu != this_thread().gpu) {
    machine.violations.emplace_back("a cuBLASLt handle whose GPU is not current");
  }
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "the stand-in refused"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return blas_call(
      [&](Machine& machine) { *handle = machine.blas_handles.add({this_thread().gpu}); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return blas_call([&](Machine& machine) {
    check_current(machine, handle);
    machine.blas_handles.remove(handle);
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType,
                                          std::uint64_t, std::uint64_t, std::int64_t) {
  return blas_call([&](Machine& machine) { *layout = machine.blas_layouts.add({}); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t, const void*,
                                                std::size_t) {
  return blas_call([&](Machine& machine) { machine.blas_layouts.at(layout); });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return blas_call([&](Machine& machine) { machine.blas_layouts.remove(layout); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t,
                                        cudaDataType_t) {
  return blas_call([&](Machine& machine) { *operation = machine.blas_operations.add({}); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t, const void*,
                                              std::size_t) {
  return blas_call([&](Machine& machine) { machine.blas_operations.at(operation); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return blas_call([&](Machine& machine) { machine.blas_operations.remove(operation); });
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t, std::size_t) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t,
                                                    const void*, std::size_t) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int /*room*/,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  return blas_call([&](Machine& machine) {
    check_current(machine, handle);
    results[0] = {.state = CUBLAS_STATUS_SUCCESS};
    *count = 1;
  });
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t handle, cublasLtMatmulDesc_t,
                                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                       const cublasLtMatmulAlgo_t*,
                                       cublasLtMatmulHeuristicResult_t* result) {
  return blas_call([&](Machine& machine) {
    check_current(machine, handle);
    *result = {.state = CUBLAS_STATUS_SUCCESS};
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t*,
                                                    cublasLtMatmulAlgoConfigAttributes_t,
                                                    void* value, std::size_t size,
                                                    std::size_t* written) {
  std::memset(value, 0, size);
  *written = size;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t, const void* /*alpha*/,
                              const void* a, cublasLtMatrixLayout_t, const void* b,
                              cublasLtMatrixLayout_t, const void* /*beta*/, const void* c,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t,
                              const cublasLtMatmulAlgo_t*, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  return blas_call([&](Machine& machine) {
    check_current(machine, handle);
    machine.locate(workspace, workspace_bytes);
    machine.launch("cublasLtMatmul", {{a, b, c}, {d, workspace}}, stream);
  });
}
