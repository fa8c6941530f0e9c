telemat_library(client
  SOURCES src/client.cc src/connection.cc src/graph.cc src/lease.cc src/session.cc src/shipment.cc
          src/stream.cc src/tensor.cc
  PUBLIC telemat::core
  PRIVATE telemat::wire nlohmann_json::nlohmann_json)
target_include_directories(telemat_client PUBLIC include)

telemat_library(cli
  SOURCES cli/files.cc cli/npy.cc cli/operands.cc cli/text.cc
  PUBLIC telemat::client)

telemat_program(telemat SOURCES cli/main.cc LIBRARIES telemat::cli CLI11::CLI11)
telemat_program(telemat-demo SOURCES examples/demo.cc LIBRARIES telemat::client)
