# Third-party libraries: the installed one if there is one, otherwise a pinned download.
include(FetchContent)

set(GRAFT_INSTALL_HINT
    "apt-get install libprotobuf-dev protobuf-compiler libcli11-dev nlohmann-json3-dev libfmt-dev libxxhash-dev robin-map-dev libhwy-dev libeigen3-dev libmimalloc-dev libgtest-dev")

function(graft_missing what)
  message(FATAL_ERROR "graft needs ${what}. On Debian or Ubuntu, run:\n  ${GRAFT_INSTALL_HINT}")
endfunction()

# Sets <name>_SOURCE_DIR, unless the repository cannot be reached. That is probed first, since
# FetchContent's own failure cannot be caught. Further arguments go to FetchContent_Declare.
function(graft_try_fetch name repository tag)
  find_package(Git QUIET)
  set(url "https://github.com/${repository}.git")
  execute_process(COMMAND "${GIT_EXECUTABLE}" ls-remote --exit-code "${url}" "${tag}"
                  RESULT_VARIABLE unreachable OUTPUT_QUIET ERROR_QUIET TIMEOUT 30)
  set(${name}_SOURCE_DIR "" PARENT_SCOPE)
  if(unreachable)
    return()
  endif()
  FetchContent_Declare(${name} GIT_REPOSITORY "${url}" GIT_TAG "${tag}" GIT_SHALLOW ON ${ARGN})
  FetchContent_MakeAvailable(${name})
  string(TOLOWER "${name}" lowercase)
  set(${name}_SOURCE_DIR "${${lowercase}_SOURCE_DIR}" PARENT_SCOPE)
endfunction()

macro(graft_fetch name)
  graft_try_fetch(${name} ${ARGN})
  if(NOT ${name}_SOURCE_DIR)
    graft_missing("${name}, which is not installed and could not be downloaded")
  endif()
endmacro()

macro(graft_require name repository tag)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    graft_fetch(${name} ${repository} ${tag})
  endif()
endmacro()

graft_require(fmt fmtlib/fmt 10.2.1)
graft_require(CLI11 CLIUtils/CLI11 v2.4.2)
graft_require(nlohmann_json nlohmann/json v3.11.3)

find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  graft_fetch(xxhash Cyan4973/xxHash v0.8.2)
  set(XXHASH_INCLUDE_DIR "${xxhash_SOURCE_DIR}")
endif()

# By its headers alone: nanobind would take a target of that name for its own, newer copy.
find_path(ROBIN_MAP_INCLUDE_DIR tsl/robin_map.h)
if(NOT ROBIN_MAP_INCLUDE_DIR)
  graft_fetch(robin_map Tessil/robin-map v1.3.0 SOURCE_SUBDIR include)
  set(ROBIN_MAP_INCLUDE_DIR "${robin_map_SOURCE_DIR}/include")
endif()

# By its headers alone too: src/tensor/vector_kernels.cc says why.
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h)
if(NOT HIGHWAY_INCLUDE_DIR)
  graft_fetch(highway google/highway 1.2.0 SOURCE_SUBDIR hwy)
  set(HIGHWAY_INCLUDE_DIR "${highway_SOURCE_DIR}")
endif()

find_path(EIGEN_INCLUDE_DIR Eigen/Cholesky PATH_SUFFIXES eigen3)
if(NOT EIGEN_INCLUDE_DIR)
  graft_fetch(eigen eigen-mirror/eigen 3.4.0 SOURCE_SUBDIR Eigen)
  set(EIGEN_INCLUDE_DIR "${eigen_SOURCE_DIR}")
endif()

find_package(Threads REQUIRED)
include(${CMAKE_CURRENT_LIST_DIR}/Onnx.cmake)
