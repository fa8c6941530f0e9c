telemat_program(telemat-faulty-server
  SOURCES ailing_device.cc main.cc
  LIBRARIES telemat::process telemat::cpu_device telemat::cuda_device spdlog::spdlog)

if(TELEMAT_HAS_CUDA)
  target_sources(telemat-faulty-server PRIVATE illegal_access.cc)
  target_link_libraries(telemat-faulty-server PRIVATE telemat::cuda_kernels)
else()
  target_sources(telemat-faulty-server PRIVATE no_cuda.cc)
endif()

if(TELEMAT_HAS_CUDA AND CUDA_NVTX_DIR)
  add_library(telemat-nvtx-listener MODULE nvtx_listener.cc)
  target_include_directories(telemat-nvtx-listener SYSTEM PRIVATE ${CUDA_NVTX_DIR})
  set_target_properties(telemat-nvtx-listener PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()

# It allocates as the real server does, since the time to recover is measured on it.
find_package(mimalloc CONFIG QUIET)
if(mimalloc_FOUND AND NOT TELEMAT_SANITIZE)
  set(allocator ${PROJECT_SOURCE_DIR}/server/allocator.cc)
  target_sources(telemat-faulty-server PRIVATE ${allocator})
  set_source_files_properties(${allocator} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(telemat-faulty-server PRIVATE mimalloc)
endif()

telemat_program(telemat-steady-load SOURCES steady_load.cc LIBRARIES telemat::client)
