find_package(GTest QUIET)
if(NOT GTest_FOUND)
  graft_fetch(googletest google/googletest v1.14.0)
endif()

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(graft_unit ${unit_sources})
set_target_properties(graft_unit PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
graft_compile_in_batches(graft_unit)
target_include_directories(graft_unit PRIVATE ../src)
target_link_libraries(graft_unit PRIVATE graft graft_options GTest::gtest_main)
# Assertion macros are slow to optimise, and nothing is gained by it.
target_compile_options(graft_unit PRIVATE "SHELL:-O0")
add_test(NAME unit COMMAND graft_unit --gtest_brief=1)

add_subdirectory(release)

include(${CMAKE_CURRENT_SOURCE_DIR}/fuzz/Fuzz.cmake OPTIONAL)
