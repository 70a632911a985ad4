# Defines graft_python, the module onnx_graft._native.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_folder)
  message(FATAL_ERROR "graft's Python module needs nanobind. Run:\n  ${Python_EXECUTABLE} -m pip install nanobind")
endif()
find_package(nanobind CONFIG REQUIRED PATHS "${nanobind_folder}" NO_DEFAULT_PATH)

file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cc)
nanobind_add_module(graft_python NB_DOMAIN graft NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK ${binding_sources})
set_target_properties(graft_python PROPERTIES OUTPUT_NAME _native)
target_include_directories(graft_python PRIVATE src)
target_link_libraries(graft_python PRIVATE graft graft_options)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # onnx, onnxruntime and torch each have a copy of ONNX in the same process.
  target_link_options(graft_python PRIVATE -Wl,--exclude-libs,ALL)
endif()

if(NOT SKBUILD)
  # python/ is then a whole package, with the module of whichever preset was built last.
  add_custom_target(graft_python_link ALL
                    COMMAND "${CMAKE_COMMAND}" -E create_symlink "$<TARGET_FILE:graft_python>"
                            "${PROJECT_SOURCE_DIR}/python/onnx_graft/$<TARGET_FILE_NAME:graft_python>")
  add_dependencies(graft_python_link graft_python)
endif()
