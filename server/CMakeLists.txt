telemat_library(plan
  SOURCES plan/bookkeeping.cc plan/builder.cc plan/concatenate.cc plan/division.cc
          plan/elementwise.cc plan/epilogue.cc plan/estimate.cc plan/explain.cc plan/feed.cc
          plan/fold.cc plan/formula.cc plan/gather.cc plan/generators.cc plan/graph.cc
          plan/in_place.cc plan/long_product.cc plan/lowering.cc plan/movement.cc plan/nodes.cc
          plan/outputs.cc plan/partials.cc plan/planner.cc plan/product.cc plan/reduction.cc
          plan/reshaping.cc plan/segments.cc plan/spread.cc plan/stacker.cc plan/stacking.cc
          plan/streaming.cc plan/tiler.cc plan/tiling.cc plan/values.cc plan/view.cc
  PUBLIC telemat::core)

telemat_library(store
  SOURCES store/checksum.cc store/data_folder.cc store/disk_file.cc store/leases.cc store/names.cc
          store/recovery.cc store/roster.cc store/roster_file.cc store/stored_file.cc
          store/tensor_file.cc
  PUBLIC telemat::core
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto ZLIB::ZLIB)

telemat_library(device
  SOURCES device/disk_cache.cc device/workers.cc
  PUBLIC telemat::core
  PRIVATE spdlog::spdlog)

telemat_library(cpu_device
  SOURCES device/cpu/cpu_device.cc
  PUBLIC telemat::device
  PRIVATE telemat::cpu_kernels)

if(TELEMAT_HAS_CUDA)
  telemat_library(cuda_device
    SOURCES device/cuda/cubins.cc device/cuda/cuda_backend.cc device/cuda/cuda_device.cc
            device/cuda/cuda_launchable.cc device/cuda/gpu.cc device/cuda/nvml.cc
    PUBLIC telemat::device
    PRIVATE telemat::cuda_kernels spdlog::spdlog ${CMAKE_DL_LIBS})
else()
  telemat_library(cuda_device SOURCES device/cuda/absent.cc PUBLIC telemat::device)
endif()

telemat_library(scheduler
  SOURCES scheduler/allocator.cc scheduler/direct_transfers.cc scheduler/dispatch.cc
          scheduler/fleet.cc scheduler/gates.cc scheduler/hang_watch.cc scheduler/host_store.cc
          scheduler/job.cc scheduler/job_admission.cc scheduler/job_answer.cc
          scheduler/job_memory.cc scheduler/job_queue.cc scheduler/line_up.cc scheduler/links.cc
          scheduler/long_plan.cc scheduler/placement.cc scheduler/plan_cache.cc
          scheduler/prepared_plan.cc scheduler/range_set.cc scheduler/replicas.cc
          scheduler/scheduler.cc scheduler/shares.cc scheduler/spills.cc scheduler/staging.cc
          scheduler/swapper.cc scheduler/transfers.cc scheduler/value.cc scheduler/victims.cc
  PUBLIC telemat::plan telemat::device)

telemat_library(engine
  SOURCES engine/access.cc engine/admission.cc engine/bindings.cc engine/certificates.cc
          engine/direct_copies.cc engine/disk.cc engine/durables.cc engine/engine.cc
          engine/job_desk.cc engine/job_log.cc engine/job_runner.cc engine/job_stops.cc
          engine/job_summary.cc engine/job_table.cc engine/job_waits.cc engine/jobs.cc
          engine/limits.cc
          engine/load_line.cc engine/loads.cc engine/loop.cc engine/merger.cc engine/name_changes.cc
          engine/planning.cc engine/queue_room.cc engine/recipes.cc engine/saves.cc
          engine/tensors.cc engine/uploads.cc engine/warm_up.cc engine/watchdog.cc
  PUBLIC telemat::scheduler telemat::store
  PRIVATE spdlog::spdlog OpenSSL::SSL)

if(TELEMAT_HAS_CUDA AND CUDA_NVTX_DIR)
  target_sources(telemat_engine PRIVATE engine/profiler_nvtx.cc)
  target_include_directories(telemat_engine SYSTEM PRIVATE ${CUDA_NVTX_DIR})
  target_link_libraries(telemat_engine PRIVATE ${CMAKE_DL_LIBS})
else()
  target_sources(telemat_engine PRIVATE engine/profiler_absent.cc)
endif()

telemat_library(rpc
  SOURCES rpc/call.cc rpc/compute_service.cc rpc/crew.cc rpc/health_service.cc rpc/job_messages.cc
          rpc/job_service.cc rpc/outbox.cc rpc/pipeline.cc rpc/reflection_service.cc
          rpc/rpc_server.cc rpc/status_service.cc rpc/tensor_service.cc rpc/tls.cc rpc/transfers.cc
  PUBLIC telemat::engine
  PRIVATE telemat::wire telemat_health_proto spdlog::spdlog OpenSSL::SSL)

# GCC takes a StatusOr in a coroutine's frame for uninitialized.
target_compile_options(telemat_rpc PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

telemat_library(local
  SOURCES local/actions.cc local/connection.cc local/listener.cc local/local_server.cc
          local/mapper.cc local/packets.cc local/region_table.cc local/replies.cc
  PUBLIC telemat::engine
  PRIVATE telemat::wire)

telemat_library(http
  SOURCES http/connection_threads.cc http/hang_up.cc http/http_server.cc http/metrics.cc
          http/probe.cc
  PUBLIC telemat::engine
  PRIVATE httplib::httplib anl OpenSSL::SSL PkgConfig::prometheus)

file(READ http/status_page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS http/status_page.html)
file(CONFIGURE OUTPUT generated/status_page.h @ONLY CONTENT [[
#pragma once
inline constexpr const char* kStatusPage = R"embedded(@page@)embedded";
]])
target_include_directories(telemat_http SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

telemat_library(setup
  SOURCES setup/address.cc setup/flags.cc setup/logging.cc setup/security.cc setup/sizes.cc
          setup/token_command.cc
  PUBLIC telemat::engine
  PRIVATE CLI11::CLI11 spdlog::spdlog nlohmann_json::nlohmann_json absl::time)

telemat_library(process
  SOURCES process/events.cc process/health_command.cc process/process.cc process/restart.cc
          process/services.cc process/supervisor.cc
  PUBLIC telemat::setup
  PRIVATE telemat::rpc telemat::http telemat::local telemat::wire spdlog::spdlog
          nlohmann_json::nlohmann_json)

telemat_program(telemat-server
  SOURCES main.cc
  LIBRARIES telemat::process telemat::cpu_device telemat::cuda_device spdlog::spdlog)

find_package(mimalloc CONFIG QUIET)
if(mimalloc_FOUND AND NOT TELEMAT_SANITIZE)
  target_sources(telemat-server PRIVATE allocator.cc)
  set_source_files_properties(allocator.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(telemat-server PRIVATE mimalloc)
endif()
