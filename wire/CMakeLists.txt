telemat_library(wire
  SOURCES frames.cc operations.cc programs.cc status.cc tensors.cc tuning.cc
  PUBLIC telemat::core telemat::proto gRPC::grpc++)
