# What `cmake --install` puts in place, in the components client, command and server.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/telemat)
install(TARGETS telemat_client telemat_core telemat_wire telemat_proto
  EXPORT telemat-targets ARCHIVE COMPONENT client)
install(DIRECTORY core/include/ client/include/ TYPE INCLUDE COMPONENT client)
install(DIRECTORY proto/telemat DESTINATION ${CMAKE_INSTALL_DATADIR}/telemat/proto COMPONENT client)
install(EXPORT telemat-targets NAMESPACE telemat:: DESTINATION ${package_dir} COMPONENT client)

configure_file(cmake/telemat-config.cmake.in package/telemat-config.cmake @ONLY)
# A program written against one release keeps working with every later one.
write_basic_package_version_file(package/telemat-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir} COMPONENT client)

foreach(part command:telemat server:telemat-server)
  string(REPLACE ":" ";" part ${part})
  list(POP_FRONT part component program)
  if(TARGET ${program})
    set_target_properties(${program} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${program} RUNTIME COMPONENT ${component})
  endif()
endforeach()
