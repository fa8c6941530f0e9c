# Finds the libraries, as either conda-forge or a distribution packages them.

# gRPC sets this too. Unless it is set first, the second configuration changes every compile line.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

# Debian ships no CMake package for protobuf, and CMake's own module misses newer ones' Abseil.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

if(TELEMAT_BUILD_SERVER OR TELEMAT_BUILD_COMMAND)
  find_package(PkgConfig REQUIRED)
  find_package(ZLIB REQUIRED)
  find_package(CLI11 CONFIG REQUIRED)
endif()
if(TELEMAT_BUILD_COMMAND)
  # The C library has iconv, but conda-forge's header hides it behind a library of its own.
  find_library(ICONV_LIBRARY iconv)
  # Debian's CMake package for it names programs that come apart from the library.
  pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
