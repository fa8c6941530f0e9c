telemat_program(telemat-bench
  SOURCES main.cc raw_tcp.cc resident.cc transfer.cc
  LIBRARIES telemat::client CLI11::CLI11)
