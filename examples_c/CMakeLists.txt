function(gxcl_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gxcl::gxcl m)
  target_compile_options(${name} PRIVATE ${GXCL_C_WARNINGS})
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
endfunction()

gxcl_example(all_reduce all_reduce.c)
gxcl_example(gpt2 gpt2/main.c gpt2/forward.c gpt2/load.c gpt2/tokenizer.c gpt2/safetensors.c gpt2/json.c gpt2/util.c)
