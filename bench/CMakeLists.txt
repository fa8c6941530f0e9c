telemat_program(telemat-bench
  SOURCES main.cc raw_tcp.cc resident.cc sharded.cc transfer.cc
  LIBRARIES telemat::client CLI11::CLI11)

telemat_program(telemat-scaling SOURCES scaling.cc LIBRARIES telemat::plan)
