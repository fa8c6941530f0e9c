telemat_library(core
  SOURCES error.cc explanation.cc host_memory.cc indexing.cc inference.cc launch.cc limbs.cc
          operations.cc promotion.cc sequences.cc shape.cc signature.cc status.cc types.cc
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::cord Threads::Threads
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
telemat_shipped(core)
target_compile_features(telemat_core PUBLIC cxx_std_20)
set_source_files_properties(status.cc PROPERTIES
  COMPILE_DEFINITIONS TELEMAT_VERSION="${PROJECT_VERSION}")
