# Makes each folder of src/ a target that sees only the headers that it may use.

# Most of a file's compile time goes on the headers, which a batch reads once. In return, the
# private names of a target's files have to differ.
function(graft_compile_in_batches target)
  get_target_property(sources ${target} SOURCES)
  list(LENGTH sources count)
  math(EXPR batches "(${count} + 7) / 8")
  math(EXPR size "(${count} + ${batches} - 1) / ${batches}")
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${GRAFT_UNITY} UNITY_BUILD_BATCH_SIZE ${size})
endfunction()

function(graft_link_into view name original)
  get_filename_component(folder "${view}/${name}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  file(CREATE_LINK "${original}" "${view}/${name}" SYMBOLIC)
endfunction()

file(REMOVE_RECURSE "${PROJECT_BINARY_DIR}/layers")

# graft_layer(<folder> [USES <folder>...] [HEADERS <name in include/graft>...] [LIBRARIES <target>...])
#
# Neither src/ nor include/ is on a layer's include path. It gets a folder of links to its own
# headers instead, and inherits those of the layers that it uses.
function(graft_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;HEADERS;LIBRARIES")
  string(REPLACE "/" "_" name "${folder}")
  list(TRANSFORM layer_USES PREPEND graft_)

  set(view "${PROJECT_BINARY_DIR}/layers/${name}")
  graft_link_into("${view}" "${folder}" "${PROJECT_SOURCE_DIR}/src/${folder}")
  foreach(header IN LISTS layer_HEADERS)
    graft_link_into("${view}" "graft/${header}.h" "${PROJECT_SOURCE_DIR}/include/graft/${header}.h")
  endforeach()

  file(GLOB sources CONFIGURE_DEPENDS "src/${folder}/*.cc")
  add_library(graft_${name} OBJECT ${sources})
  target_include_directories(graft_${name} PUBLIC "${view}")
  target_link_libraries(graft_${name} PUBLIC ${layer_USES} ${layer_LIBRARIES} fmt::fmt PRIVATE graft_options)
  graft_compile_in_batches(graft_${name})
  set_property(GLOBAL APPEND PROPERTY GRAFT_LAYER_OBJECTS $<TARGET_OBJECTS:graft_${name}>)
endfunction()
