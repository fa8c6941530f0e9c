find_package(GTest CONFIG REQUIRED)

set(backends telemat::engine telemat::cpu_device telemat::cuda_device)

telemat_library(test_support
  SOURCES support/footprint.cc support/formulas.cc support/launch_rules.cc support/plain.cc
          support/plain_arithmetic.cc support/plain_arrangement.cc support/program_draft.cc
          support/race_detector.cc support/random_programs.cc support/rig.cc support/simulation.cc
  PUBLIC telemat::scheduler GTest::gtest
  PRIVATE telemat::cpu_kernels)

telemat_program(telemat-unit-tests
  SOURCES unit/caches_test.cc unit/frames_test.cc unit/half_test.cc unit/limb_plan_test.cc
          unit/philox_test.cc unit/plan_test.cc unit/range_set_test.cc
  LIBRARIES ${backends} telemat::cpu_kernels telemat::wire GTest::gtest_main)

telemat_program(telemat-simulated-tests
  SOURCES simulated/direct_transfers_test.cc simulated/extremes_test.cc simulated/fairness_test.cc
          simulated/indices_test.cc simulated/long_plans_test.cc simulated/lopsided.cc
          simulated/placement_test.cc simulated/quota_test.cc simulated/random_numbers_test.cc
          simulated/random_test.cc simulated/replicas_test.cc simulated/same_bits_test.cc
          simulated/scenario.cc simulated/scheduler_test.cc simulated/simulation_test.cc
          simulated/slices_test.cc simulated/spill_random_test.cc simulated/spill_test.cc
          simulated/stacking_test.cc simulated/traffic_test.cc
  LIBRARIES telemat::test_support GTest::gtest_main)

telemat_program(telemat-engine-tests
  SOURCES engine/cancel_test.cc engine/concurrent_test.cc engine/datapath_test.cc
          engine/durable_test.cc engine/engine_test.cc engine/exposure_test.cc
          engine/job_records_test.cc engine/planning_test.cc engine/recovery_test.cc
          engine/storm_test.cc
  LIBRARIES ${backends} telemat::setup telemat::test_support spdlog::spdlog GTest::gtest_main)

telemat_program(telemat-contract-tests
  SOURCES contract/device_test.cc contract/kernel_test.cc contract/limb_product_test.cc
          contract/row_pieces_test.cc
  LIBRARIES ${backends} GTest::gtest_main)

telemat_program(telemat-client-tests
  SOURCES e2e/client_jobs_test.cc e2e/client_keeping_test.cc e2e/client_mishap_test.cc
          e2e/client_operations_test.cc e2e/client_pipeline_test.cc e2e/client_placement_test.cc
          e2e/client_pool_test.cc e2e/client_retry_test.cc e2e/client_test.cc
          e2e/client_transfer_test.cc
  LIBRARIES ${backends} telemat::rpc telemat::local telemat::client GTest::gtest)

target_compile_options(telemat-client-tests PRIVATE
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

if(TELEMAT_HAS_CUDA)
  target_sources(telemat-unit-tests PRIVATE unit/cuda_source_test.cc)
  target_sources(telemat-contract-tests PRIVATE contract/product_list_test.cc)
  target_link_libraries(telemat-unit-tests PRIVATE telemat::cuda_kernels telemat::test_support)
  target_link_libraries(telemat-contract-tests PRIVATE telemat::cuda_kernels)
  add_subdirectory(stand_in)
endif()

foreach(suite unit simulated engine contract client)
  add_test(NAME ${suite} COMMAND telemat-${suite}-tests)
endforeach()

add_subdirectory(faulty)

if(TELEMAT_SANITIZE MATCHES fuzzer)
  add_subdirectory(fuzz)
endif()
