telemat_library(wire
  SOURCES errors.cc frames.cc jobs.cc operations.cc programs.cc status.cc tensors.cc tuning.cc
  PUBLIC telemat::core telemat::proto gRPC::grpc++
  PRIVATE OpenSSL::Crypto)
telemat_shipped(wire)
