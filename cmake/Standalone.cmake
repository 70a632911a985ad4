# Frees the command of every shared library but the system's. Otherwise auditwheel replaces it by
# a Python script that starts it, which takes longer than rewriting a small model.
find_library(GRAFT_PROTOBUF_ARCHIVE libprotobuf-lite.a REQUIRED)

# Distributions ship fmt without an archive. Its headers hold all of it, and are compiled once here.
file(CONFIGURE OUTPUT fmt_library.cc CONTENT "#include <fmt/format.h>\n")
add_library(graft_fmt OBJECT "${CMAKE_CURRENT_BINARY_DIR}/fmt_library.cc")
target_compile_options(graft_fmt PRIVATE -fkeep-inline-functions -ffunction-sections -fdata-sections)
target_link_libraries(graft_fmt PRIVATE fmt::fmt-header-only)

target_sources(graft_command PRIVATE $<TARGET_OBJECTS:graft_fmt>)
target_link_libraries(graft_command PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,${GRAFT_PROTOBUF_ARCHIVE}>")
target_link_options(graft_command PRIVATE -Wl,--as-needed)
