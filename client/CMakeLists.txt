telemat_library(client
  SOURCES src/backlog.cc src/client.cc src/connection.cc src/creation.cc src/graph.cc src/keeping.cc
          src/lease.cc src/operations.cc src/record.cc src/session.cc src/shipment.cc src/stream.cc
          src/tensor.cc
          src/cargo.cc src/courier.cc src/crew.cc src/lane.cc src/lasting_job.cc src/local_link.cc
          src/local_route.cc src/network_route.cc src/patience.cc src/shared_memory.cc
          src/upload_order.cc
          src/delivery.cc src/errand.cc src/pipeline.cc src/pipeline_call.cc src/pipeline_events.cc
          src/ticket.cc
          src/credentials.cc src/job_service.cc src/outcome.cc src/recovery.cc src/retry.cc
          src/server_pool.cc src/status_watch.cc src/submission.cc
  PUBLIC telemat::core
  PRIVATE telemat::wire absl::inlined_vector OpenSSL::Crypto
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
telemat_shipped(client)
# GCC 12 takes a fresh std::stop_source for uninitialized.
target_compile_options(telemat_client PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

if(NOT TELEMAT_BUILD_COMMAND)
  return()
endif()

add_subdirectory(formats)

telemat_library(cli
  SOURCES cli/arguments.cc cli/eval_command.cc cli/evaluate.cc cli/expression.cc
          cli/expression_error.cc cli/folding.cc cli/functions.cc cli/names.cc cli/operators.cc
          cli/subscripts.cc cli/tokens.cc cli/values.cc
          cli/file_words.cc cli/inputs.cc cli/operands.cc cli/output.cc cli/text.cc
          cli/commands.cc cli/interruption.cc cli/job_commands.cc cli/progress_bar.cc
          cli/status_command.cc cli/stopwatch.cc
  PUBLIC telemat::client telemat::formats absl::time
  PRIVATE nlohmann_json::nlohmann_json)

telemat_program(telemat
  SOURCES cli/completion.cc cli/grammar.cc cli/main.cc
  LIBRARIES telemat::cli CLI11::CLI11)

if(NOT TELEMAT_BUILD_TESTS)
  return()
endif()

telemat_program(telemat-demo SOURCES examples/demo.cc LIBRARIES telemat::client)
telemat_program(telemat-examples
  SOURCES examples/conjugate_gradients.cc examples/grey.cc examples/kmeans.cc examples/main.cc
          examples/neighbours.cc examples/pca.cc
  LIBRARIES telemat::cli)
