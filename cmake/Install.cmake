# The command, the public headers, and the package that find_package(graft) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/graft")

install(TARGETS graft_command)
install(TARGETS graft graft_onnx EXPORT graft INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/graft TYPE INCLUDE)
install(EXPORT graft NAMESPACE graft:: FILE graft-targets.cmake DESTINATION "${package_folder}")

if(Protobuf_CONFIG)
  set(protobuf_mode CONFIG)
endif()
configure_file(cmake/graft-config.cmake.in graft-config.cmake @ONLY)
write_basic_package_version_file(graft-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/graft-config.cmake" "${PROJECT_BINARY_DIR}/graft-config-version.cmake"
        DESTINATION "${package_folder}")
