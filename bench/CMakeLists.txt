telemat_program(telemat-bench
  SOURCES formulas.cc main.cc raw_tcp.cc resident.cc search.cc sharded.cc sweep.cc transfer.cc
  LIBRARIES telemat::client CLI11::CLI11)

telemat_program(telemat-scaling SOURCES scaling.cc LIBRARIES telemat::plan)
