telemat_library(cpu_kernels
  SOURCES cpu/combine.cc cpu/elements.cc cpu/interpreter.cc cpu/kernels.cc cpu/product.cc cpu/reduce.cc
  PUBLIC telemat::core
  PRIVATE PkgConfig::OpenBLAS)
if(NOT TELEMAT_SANITIZE)
  target_compile_options(telemat_cpu_kernels PRIVATE $<$<CONFIG:Release>:-O3>)
endif()

if(TELEMAT_HAS_CUDA)
  set(embedded arguments elements memory map reducers parts reduce combine product)
  list(TRANSFORM embedded REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/cuda/device/\\0.cuh")
  foreach(name cuda_fp16.h cuda_fp16.hpp cuda_bf16.h cuda_bf16.hpp)
    list(APPEND embedded ${CUDA_INCLUDE_DIR}/${name})
  endforeach()
  add_custom_command(
    OUTPUT embedded_headers.cc
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded_headers.cc "-DFILES=${embedded}"
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${embedded} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    VERBATIM)
  telemat_library(cuda_kernels
    SOURCES cuda/blas.cc cuda/compiler.cc cuda/dispatch_map.cc cuda/dispatch_product.cc
            cuda/dispatch_reduce.cc cuda/errors.cc cuda/group_arguments.cc cuda/module.cc
            cuda/source.cc embedded_headers.cc
    PUBLIC telemat::core cuda::cudart cuda::cublasLt
    PRIVATE cuda::nvrtc)
endif()
