# The toolchain and libraries that releases are built with. `./run` creates this environment.
# TELEMAT_CUDA=off leaves out the lines marked "cuda".
name: telemat
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc_linux-64=14
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - pkg-config
  - patchelf
  - xz
  - libgrpc=1.83
  - libprotobuf
  - libabseil
  - openssl
  - zlib
  - libzip
  - libiconv
  - openblas=*=pthreads*
  - mimalloc
  - spdlog
  - cli11
  - cpp-httplib
  - prometheus-cpp
  - nlohmann_json
  - gtest
  - gmock
  - grpcurl
  - python=3.12
  - cuda-version=13.0 # cuda
  - cuda-cudart-dev # cuda
  - cuda-crt-dev_linux-64 # cuda
  - cuda-nvrtc-dev # cuda
  - cuda-nvtx-dev # cuda
  - libcublas-dev # cuda
