# The benchmarks that use only gxcl. The script `compare` builds sweep.c and bare.c by itself.
foreach(name exchange group overlap requests)
  add_executable(bench_${name} ${name}.c)
  target_link_libraries(bench_${name} PRIVATE gxcl::gxcl)
  target_compile_options(bench_${name} PRIVATE ${GXCL_C_WARNINGS})
endforeach()
