add_custom_target(fuzzers)

set(fuzz_options
  -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/unguided.txt
  -fclang-abi-compat=17 # Later ones mangle some of Abseil's names otherwise than GCC 12 does.
  -Wno-deprecated-declarations # libstdc++ 12 uses some of its own.
  -Wno-unused-command-line-argument)
target_compile_options(telemat_core PRIVATE ${fuzz_options})
target_compile_options(telemat_plan PRIVATE ${fuzz_options})

# PRODUCT lists single sources whose libraries would take too long to build.
function(telemat_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PRODUCT;LIBRARIES" ${ARGN})
  list(TRANSFORM ARG_PRODUCT PREPEND ${PROJECT_SOURCE_DIR}/)
  telemat_program(telemat-fuzz-${name}
    SOURCES ${ARG_SOURCES} ${ARG_PRODUCT} LIBRARIES telemat::core ${ARG_LIBRARIES})
  target_compile_options(telemat-fuzz-${name} PRIVATE ${fuzz_options})
  target_link_options(telemat-fuzz-${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers telemat-fuzz-${name})
endfunction()

# Neither generated code nor the mutator is under test, and their paths would only distract.
target_compile_options(telemat_proto PRIVATE -fno-sanitize=all)
set_source_files_properties(request_mutator.cc PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=all SKIP_UNITY_BUILD_INCLUSION ON)

telemat_fuzzer(request
  SOURCES plan_rules.cc request.cc request_mutator.cc
  PRODUCT server/engine/admission.cc server/rpc/job_messages.cc tests/support/footprint.cc
          tests/support/launch_rules.cc wire/errors.cc wire/jobs.cc wire/operations.cc
          wire/programs.cc wire/tensors.cc
  LIBRARIES telemat::plan telemat::proto)

telemat_fuzzer(expression
  SOURCES expression.cc
  PRODUCT client/cli/expression.cc client/cli/expression_error.cc client/cli/tokens.cc)

telemat_fuzzer(stored
  SOURCES stored.cc
  PRODUCT server/store/checksum.cc server/store/stored_file.cc server/store/tensor_file.cc
  LIBRARIES nlohmann_json::nlohmann_json OpenSSL::Crypto ZLIB::ZLIB)

telemat_fuzzer(tokens
  SOURCES tokens.cc
  PRODUCT server/store/roster.cc
  LIBRARIES nlohmann_json::nlohmann_json OpenSSL::Crypto)

telemat_library(file_rules SOURCES file_rules.cc PUBLIC telemat::formats)
target_compile_options(telemat_formats PRIVATE ${fuzz_options})
target_compile_options(telemat_file_rules PRIVATE ${fuzz_options})
foreach(reader npy packed safetensors market table)
  telemat_fuzzer(${reader} SOURCES ${reader}.cc LIBRARIES telemat::file_rules)
endforeach()
