cmake_minimum_required(VERSION 3.25)
project(graft VERSION 0.1.0 DESCRIPTION "ONNX graph surgery" LANGUAGES CXX)

option(GRAFT_TESTS "Build the unit tests" OFF)
option(GRAFT_QUICK "Leave graft's own code unoptimised, for short edit cycles" OFF)
option(GRAFT_WERROR "Treat warnings as errors" OFF)
set(GRAFT_SANITIZE "" CACHE STRING "Sanitizers for graft's own code, such as address,undefined")
option(GRAFT_STANDALONE "Link protobuf and fmt into the command, for a wheel to give to others" OFF)
include(CMakeDependentOption)
cmake_dependent_option(GRAFT_BINDINGS "Build the Python module" ON "GRAFT_TESTS OR SKBUILD;NOT GRAFT_SANITIZE" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let every checkout share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" ${CCACHE})
endif()

include(cmake/Dependencies.cmake)

add_library(graft_options INTERFACE)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(graft_options INTERFACE -Wl,--gc-sections)
endif()
target_compile_options(graft_options INTERFACE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                                               -ffunction-sections -fdata-sections)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these falsely inside std::string, std::optional and std::variant.
  target_compile_options(graft_options INTERFACE -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(GRAFT_QUICK)
  target_compile_options(graft_options INTERFACE -O0)
endif()
if(GRAFT_WERROR)
  target_compile_options(graft_options INTERFACE -Werror)
endif()
if(GRAFT_SANITIZE)
  target_compile_options(graft_options INTERFACE -fsanitize=${GRAFT_SANITIZE} -fno-sanitize-recover=all -O0)
  target_link_options(graft_options INTERFACE -fsanitize=${GRAFT_SANITIZE})
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cc)
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cc)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")

add_library(graft STATIC ${library_sources})
add_library(graft::graft ALIAS graft)
target_include_directories(graft PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" PRIVATE src)
target_compile_features(graft PUBLIC cxx_std_20)
target_include_directories(graft SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(graft PUBLIC fmt::fmt
                            PRIVATE $<BUILD_INTERFACE:graft_options> graft_onnx
                                    $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> Threads::Threads)

add_executable(graft_command ${command_sources})
set_target_properties(graft_command PROPERTIES OUTPUT_NAME graft RUNTIME_OUTPUT_DIRECTORY bin)
set_source_files_properties(src/cli/arguments.cc PROPERTIES COMPILE_DEFINITIONS GRAFT_VERSION="${PROJECT_VERSION}")
target_include_directories(graft_command PRIVATE src)
target_link_libraries(graft_command PRIVATE graft graft_options CLI11::CLI11)

if(GRAFT_STANDALONE)
  include(cmake/Standalone.cmake)
endif()
if(GRAFT_BINDINGS)
  include(cmake/Bindings.cmake)
endif()

if(SKBUILD)
  install(TARGETS graft_command DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT wheel)
  install(TARGETS graft_python DESTINATION onnx_graft COMPONENT wheel)
else()
  include(cmake/Install.cmake)
endif()

if(GRAFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
