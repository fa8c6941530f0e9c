# Only messages are generated: both ends send them as raw bytes, so there are no service stubs.
set(names tensor error program compute_service job_service tensor_service status_service local)
list(TRANSFORM names PREPEND telemat/v1/)
list(TRANSFORM names APPEND .proto OUTPUT_VARIABLE protos)
list(TRANSFORM names APPEND .pb.cc OUTPUT_VARIABLE sources)
list(TRANSFORM names APPEND .pb.h OUTPUT_VARIABLE headers)
set(descriptors ${PROJECT_BINARY_DIR}/share/telemat/telemat.protoset)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/telemat)

add_custom_command(
  OUTPUT ${sources} ${headers} ${descriptors}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
          --include_imports --descriptor_set_out=${descriptors} ${protos}
  DEPENDS ${protos}
  COMMENT "Generating the protocol's messages")

add_library(telemat_proto STATIC ${sources})
add_library(telemat::proto ALIAS telemat_proto)
target_include_directories(telemat_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(telemat_proto PUBLIC protobuf::libprotobuf)
telemat_shipped(proto)

if(NOT TELEMAT_BUILD_SERVER)
  return()
endif()

# Only the server links these, since a user's program may have its own copies.
set(names grpc/health/v1/health grpc/reflection/v1/reflection)
list(TRANSFORM names APPEND .proto OUTPUT_VARIABLE protos)
list(TRANSFORM names APPEND .pb.cc OUTPUT_VARIABLE sources)
list(TRANSFORM names APPEND .pb.h OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
          ${protos}
  DEPENDS ${protos})
add_library(telemat_health_proto STATIC ${sources})
target_link_libraries(telemat_health_proto PUBLIC telemat::proto)
