# The settings that all of the project's targets share.

if(TELEMAT_SANITIZE)
  add_compile_options(-fsanitize=${TELEMAT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TELEMAT_SANITIZE})
endif()
add_link_options(LINKER:--as-needed)

# Instrumenting the same templates again for each batch is a third of a sanitizer's build.
set(TELEMAT_UNITY_BATCH_SIZE 16)
if(TELEMAT_SANITIZE)
  set(TELEMAT_UNITY_BATCH_SIZE 0)
endif()

function(telemat_settings target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # Headers are most of the time of a build, so a target's sources are compiled several at once.
  # Their file-local names must therefore differ.
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${TELEMAT_UNITY} UNITY_BUILD_BATCH_SIZE ${TELEMAT_UNITY_BATCH_SIZE})
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  # Contraction would skip the rounding between the nodes of a group.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra -Wno-sign-compare
    -Wno-missing-field-initializers $<$<BOOL:${TELEMAT_WERROR}>:-Werror>)
endfunction()

# telemat_library(<name> SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes telemat::<name>.
function(telemat_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(telemat_${name} STATIC ${ARG_SOURCES})
  add_library(telemat::${name} ALIAS telemat_${name})
  target_link_libraries(telemat_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  telemat_settings(telemat_${name})
endfunction()

# For the libraries that make up the client, which is installed and may go into a shared library.
function(telemat_shipped name)
  set_target_properties(telemat_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  target_compile_options(telemat_${name} PRIVATE -fno-semantic-interposition)
  # A packaged Abseil lacks what its headers call without this.
  target_compile_definitions(telemat_${name} PRIVATE NDEBUG)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(telemat_${name} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  endif()
endfunction()

# telemat_program(<name> SOURCES ... LIBRARIES ...) makes bin/<name>.
function(telemat_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES})
  telemat_settings(${name})
  # A test's own code takes far longer to compile than to run.
  if(name MATCHES "-tests$" AND NOT TELEMAT_SANITIZE)
    target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()
