# Finds the libraries that only the server needs.

find_package(spdlog CONFIG REQUIRED)
pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET openblas)
# Its CMake package would also ask for the HTTP server and client that it can come with.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)

find_package(httplib CONFIG QUIET)
if(NOT httplib_FOUND)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
  add_library(httplib::httplib ALIAS PkgConfig::httplib)
endif()

# NVRTC compiles every kernel at run time, so the build needs headers and libraries but no nvcc.
set(TELEMAT_HAS_CUDA OFF)
string(TOLOWER "${TELEMAT_CUDA}" cuda_wanted)
if(NOT cuda_wanted STREQUAL "off")
  set(roots ${CUDAToolkit_ROOT} ${CMAKE_PREFIX_PATH} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
  set(target_dir targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  find_path(CUDA_INCLUDE_DIR cublasLt.h HINTS ${roots} PATH_SUFFIXES ${target_dir}/include include)
  if(CUDA_INCLUDE_DIR)
    file(STRINGS ${CUDA_INCLUDE_DIR}/cuda_runtime_api.h line REGEX "^#define CUDART_VERSION")
    string(REGEX MATCH "[0-9]+" cuda_version "${line}")
  endif()
  if(cuda_version GREATER_EQUAL 13000)
    set(TELEMAT_HAS_CUDA ON)
    foreach(name cudart nvrtc cublasLt)
      find_library(CUDA_${name} ${name} REQUIRED HINTS ${CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib lib64)
      add_library(cuda::${name} SHARED IMPORTED)
      set_target_properties(cuda::${name} PROPERTIES
        IMPORTED_LOCATION ${CUDA_${name}} INTERFACE_INCLUDE_DIRECTORIES ${CUDA_INCLUDE_DIR})
    endforeach()
    find_path(CUDA_NVTX_DIR nvtx3/nvToolsExt.h HINTS ${CUDA_INCLUDE_DIR})
  elseif(cuda_wanted STREQUAL "on")
    message(FATAL_ERROR "TELEMAT_CUDA is on, but no CUDA toolkit of version 13 or later was found")
  endif()
endif()
message(STATUS "CUDA backend: ${TELEMAT_HAS_CUDA}")
