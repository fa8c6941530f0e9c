telemat_library(cpu_kernels
  SOURCES cpu/combine.cc cpu/elements.cc cpu/elementwise.cc cpu/interpreter.cc cpu/kernels.cc
          cpu/map.cc cpu/product.cc cpu/reduce.cc cpu/segment.cc cpu/top.cc
  PUBLIC telemat::core
  PRIVATE PkgConfig::OpenBLAS)
if(NOT TELEMAT_SANITIZE)
  target_compile_options(telemat_cpu_kernels PRIVATE $<$<CONFIG:Release>:-O3>)
endif()

if(TELEMAT_HAS_CUDA)
  set(embedded arguments elements memory operations map map_tiles reducers parts reduce combine
               product_sums product top_arguments top top_merge segment_arguments segments hopper
               limb_arguments limb_cut limb_tiles limb_sgemm limb_floats limb_integers)
  list(TRANSFORM embedded REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/cuda/device/\\0.cuh")
  list(APPEND embedded ${PROJECT_SOURCE_DIR}/core/philox.h)
  foreach(name cuda_fp16.h cuda_fp16.hpp cuda_bf16.h cuda_bf16.hpp)
    list(APPEND embedded ${CUDA_INCLUDE_DIR}/${name})
  endforeach()
  add_custom_command(
    OUTPUT embedded_headers.cc
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded_headers.cc "-DFILES=${embedded}"
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${embedded} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    VERBATIM)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cc PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON)
  telemat_library(cuda_kernels
    SOURCES cuda/blas.cc cuda/compiler.cc cuda/dispatch_limbs.cc cuda/dispatch_map.cc
            cuda/dispatch_product.cc cuda/dispatch_reduce.cc cuda/dispatch_segments.cc
            cuda/dispatch_top.cc cuda/errors.cc cuda/group_arguments.cc cuda/module.cc
            cuda/source.cc embedded_headers.cc
    PUBLIC telemat::core cuda::cudart cuda::cublasLt
    PRIVATE cuda::nvrtc)
endif()
