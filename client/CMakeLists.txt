telemat_library(client
  SOURCES src/client.cc src/connection.cc src/graph.cc src/lease.cc src/session.cc src/shipment.cc
          src/stream.cc src/tensor.cc
  PUBLIC telemat::core
  PRIVATE telemat::wire nlohmann_json::nlohmann_json)
target_include_directories(telemat_client PUBLIC include)
# GCC 12 takes a fresh std::stop_source for uninitialized.
target_compile_options(telemat_client PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

telemat_library(cli
  SOURCES cli/files.cc cli/npy.cc cli/operands.cc cli/text.cc
  PUBLIC telemat::client)

telemat_program(telemat SOURCES cli/main.cc LIBRARIES telemat::cli CLI11::CLI11)
telemat_program(telemat-demo SOURCES examples/demo.cc LIBRARIES telemat::client)
