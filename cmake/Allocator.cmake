# Gives the command mimalloc, if it can be had. The library and the Python module leave the choice
# of allocator to the program that they are in, and the sanitizers bring their own.
if(GRAFT_SANITIZE)
  return()
endif()

# Distributions ship it as a shared library, which a standalone command cannot use.
if(NOT GRAFT_STANDALONE)
  find_package(mimalloc 2 CONFIG QUIET)
endif()
if(NOT TARGET mimalloc)
  graft_try_fetch(mimalloc microsoft/mimalloc v2.0.9 SOURCE_SUBDIR include)
  if(NOT mimalloc_SOURCE_DIR)
    message(STATUS "graft: mimalloc could not be downloaded, so the command uses the system's allocator")
    return()
  endif()
  enable_language(C)
  add_library(mimalloc OBJECT "${mimalloc_SOURCE_DIR}/src/static.c")
  target_include_directories(mimalloc SYSTEM PUBLIC "${mimalloc_SOURCE_DIR}/include")
endif()
target_link_libraries(graft_command PRIVATE mimalloc)
set_property(SOURCE src/cli/allocator.cc APPEND PROPERTY COMPILE_DEFINITIONS GRAFT_MIMALLOC)
