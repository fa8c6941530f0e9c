# Finds the libraries, as either conda-forge or a distribution packages them.

# gRPC sets this too. Unless it is set first, the second configuration changes every compile line.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# Debian ships no CMake package for protobuf, and CMake's own module misses newer ones' Abseil.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET openblas)

find_package(httplib CONFIG QUIET)
if(NOT httplib_FOUND)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
  add_library(httplib::httplib ALIAS PkgConfig::httplib)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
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
  elseif(cuda_wanted STREQUAL "on")
    message(FATAL_ERROR "TELEMAT_CUDA is on, but no CUDA toolkit of version 13 or later was found")
  endif()
endif()
message(STATUS "CUDA backend: ${TELEMAT_HAS_CUDA}")
