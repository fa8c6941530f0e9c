telemat_library(wire
  SOURCES frames.cc programs.cc status.cc tensors.cc tuning.cc
  PUBLIC telemat::core telemat::proto gRPC::grpc++)
