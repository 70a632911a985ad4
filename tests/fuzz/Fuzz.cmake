# libFuzzer targets. Clang compiles and instruments only the sources under test; the rest comes
# from this build's libraries, whichever compiler made them. Those hold the same sources in
# batches with others, and the linker takes the first definition.
option(GRAFT_FUZZ "Add the targets fuzz_reader, fuzz_safetensors, fuzz_dim and fuzz_surgeon_list" OFF)
if(NOT GRAFT_FUZZ)
  return()
endif()

find_program(GRAFT_CLANG clang++ REQUIRED)

function(graft_fuzzer name)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/src/" OUTPUT_VARIABLE sources)
  list(APPEND sources "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}_fuzzer.cc")
  set(program "${CMAKE_BINARY_DIR}/bin/fuzz_${name}")
  add_custom_command(
    OUTPUT "${program}"
    COMMAND "${GRAFT_CLANG}" -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
            "-I$<JOIN:$<TARGET_PROPERTY:graft_pipeline,INCLUDE_DIRECTORIES>,;-I>"
            "-D$<JOIN:$<TARGET_PROPERTY:graft_pipeline,COMPILE_DEFINITIONS>,;-D>"
            ${sources} $<TARGET_FILE:graft> $<TARGET_FILE:graft_onnx>
            $<TARGET_FILE:protobuf::libprotobuf-lite> $<TARGET_FILE:fmt::fmt>
            -Wl,--gc-sections,--allow-multiple-definition -o "${program}"
    DEPENDS ${sources} graft
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(fuzz_${name} DEPENDS "${program}")
endfunction()

graft_fuzzer(reader io/wire.cc io/from_proto.cc io/tensor_proto.cc)
graft_fuzzer(safetensors io/safetensors.cc base/json.cc)
graft_fuzzer(dim ir/dim_parser.cc ir/dim.cc ir/symbolic.cc)
graft_fuzzer(surgeon_list pipeline/surgeon_list.cc base/strings.cc)
