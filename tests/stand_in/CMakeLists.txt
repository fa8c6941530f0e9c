# The program defines the CUDA functions itself, so the linker leaves the real libraries out.
telemat_program(telemat-stand-in-tests
  SOURCES api_blas.cc api_devices.cc api_kernels.cc api_memory.cc api_streams.cc
          machine.cc memory.cc stand_in.cc timeline.cc
          backend_test.cc links_test.cc rules_test.cc
  LIBRARIES telemat::scheduler telemat::cuda_device telemat::cuda_kernels GTest::gtest_main
            ${CMAKE_DL_LIBS})

add_test(NAME stand_in COMMAND telemat-stand-in-tests)
