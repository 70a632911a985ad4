# Gives the command mimalloc, if it is installed. The library and the Python module leave the choice
# of allocator to the program that they are in, and the sanitizers bring their own.
if(GRAFT_SANITIZE)
  return()
endif()

find_package(mimalloc 2 CONFIG QUIET)
if(TARGET mimalloc-static)
  set(allocator mimalloc-static)
elseif(TARGET mimalloc AND NOT GRAFT_STANDALONE)
  set(allocator mimalloc)
else()
  message(STATUS "graft: no mimalloc to link, so the command uses the system's allocator")
  return()
endif()
target_link_libraries(graft_command PRIVATE ${allocator})
set_property(SOURCE src/cli/allocator.cc APPEND PROPERTY COMPILE_DEFINITIONS GRAFT_MIMALLOC)
