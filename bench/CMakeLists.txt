telemat_program(telemat-bench
  SOURCES crowd.cc footprint.cc formulas.cc main.cc precisions.cc queries.cc raw_tcp.cc recovery.cc
    resident.cc search.cc sharded.cc sharing.cc shipped.cc small.cc sweep.cc transfer.cc
  LIBRARIES telemat::client CLI11::CLI11)

telemat_program(telemat-scaling SOURCES scaling.cc LIBRARIES telemat::plan)
