# Defines graft_onnx: an installed libonnx, or else the sources inside the `onnx` Python package.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf QUIET)
endif()
if(NOT Protobuf_FOUND OR NOT TARGET protobuf::protoc)
  graft_missing("Protocol Buffers and its compiler")
endif()

# This file holds the constructor of the version converter, which is long and runs once.
set_source_files_properties(src/ops/version_converter.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)

find_package(ONNX 1.22 CONFIG QUIET)
if(ONNX_FOUND)
  add_library(graft_onnx INTERFACE)
  target_link_libraries(graft_onnx INTERFACE ONNX::onnx ONNX::onnx_proto)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.metadata as m; d = m.distribution('onnx'); print(d.version, d.locate_file(''), sep=';', end='')"
  OUTPUT_VARIABLE onnx_packages ERROR_QUIET)
list(POP_FRONT onnx_packages onnx_version)
if(NOT EXISTS "${onnx_packages}/onnx/checker.cc")
  message(FATAL_ERROR "graft needs ONNX 1.22 or later. Run:\n  ${Python_EXECUTABLE} -m pip install 'onnx>=1.22'")
endif()

# A link gives the sources one path, and so one compiler-cache entry, in every environment.
set(onnx_root "${CMAKE_BINARY_DIR}/onnx/source")
set(onnx_generated "${CMAKE_BINARY_DIR}/onnx/generated")
file(MAKE_DIRECTORY "${onnx_root}" "${onnx_generated}")
file(CREATE_LINK "${onnx_packages}/onnx" "${onnx_root}/onnx" SYMBOLIC COPY_ON_ERROR)

file(GLOB_RECURSE onnx_sources "${onnx_root}/onnx/defs/*.cc" "${onnx_root}/onnx/shape_inference/*.cc")
file(GLOB onnx_common "${onnx_root}/onnx/common/*.cc")
list(FILTER onnx_common EXCLUDE REGEX "ir_pb_converter|interned_strings")
list(APPEND onnx_sources ${onnx_common} "${onnx_root}/onnx/checker.cc" "${onnx_root}/onnx/inliner/inliner.cc")
file(GLOB onnx_converter "${onnx_root}/onnx/version_converter/*.cc" "${onnx_root}/onnx/common/ir_pb_converter.cc"
                         "${onnx_root}/onnx/common/interned_strings.cc")

# Moves the sources that match `pattern` into one batch. Its includes are relative, unlike those of
# CMake's own batches, so that every checkout shares the compiler cache's entry.
function(graft_batch_onnx name pattern)
  set(members ${onnx_sources})
  list(FILTER members INCLUDE REGEX "/onnx/source/onnx/(${pattern})[.]cc$")
  list(REMOVE_ITEM onnx_sources ${members})
  list(TRANSFORM members REPLACE "^.*/onnx/source/(onnx/.*)$" "#include <\\1>\n")
  list(JOIN members "" content)
  file(CONFIGURE OUTPUT "${onnx_generated}/${name}.cc" CONTENT "${content}")
  set(onnx_sources ${onnx_sources} "${onnx_generated}/${name}.cc" PARENT_SCOPE)
endfunction()

# The private names within each batch are known to differ up to this version.
if(GRAFT_UNITY AND onnx_version VERSION_LESS 1.25)
  graft_batch_onnx(current_operators "defs/[a-z_]+/defs")
  graft_batch_onnx(earlier_operators "defs/[a-z_]+/old")
  graft_batch_onnx(operator_helpers "defs/[a-z_]+/utils|defs/(attr_proto_util|data_type_utils|tensor_util)|defs/shape_inference|common/[a-z_]+")
  graft_batch_onnx(text_form "defs/(parser|printer|function|doc_strings)")
  graft_batch_onnx(checks "checker|shape_inference/[a-z_]+|inliner/inliner")
endif()

# The version converter sees one node at a time, and takes minutes to compile when it is optimised.
list(APPEND onnx_sources ${onnx_converter})
set_source_files_properties(${onnx_converter} PROPERTIES COMPILE_OPTIONS -O0)

foreach(proto onnx-ml onnx-operators-ml onnx-data)
  set(stem "${onnx_generated}/onnx/${proto}.pb")
  add_custom_command(
    OUTPUT "${stem}.cc" "${stem}.h"
    COMMAND protobuf::protoc "--cpp_out=${onnx_generated}" -I "${onnx_root}" "onnx/${proto}.proto"
    DEPENDS "${onnx_root}/onnx/${proto}.proto")
  list(APPEND onnx_sources "${stem}.cc")
endforeach()

add_library(graft_onnx STATIC ${onnx_sources})
target_include_directories(graft_onnx SYSTEM PUBLIC "$<BUILD_INTERFACE:${onnx_root}>"
                                                    "$<BUILD_INTERFACE:${onnx_generated}>")
target_compile_definitions(graft_onnx PUBLIC ONNX_NAMESPACE=onnx ONNX_ML=1 ONNX_USE_LITE_PROTO=1
                                      PRIVATE __ONNX_NO_DOC_STRINGS)
# Schema registration runs once and is most of this code: optimising it harder only costs build time.
target_compile_options(graft_onnx PRIVATE -O1 -w -ffunction-sections -fdata-sections)
target_link_libraries(graft_onnx PUBLIC protobuf::libprotobuf-lite)
# Most of ONNX is never called.
target_link_options(graft_onnx INTERFACE "LINKER:$<IF:$<PLATFORM_ID:Darwin>,-dead_strip,--gc-sections>")
