# The back end's own tests, which link the ggml libraries in GXCL_GGML_LIBRARY_DIR. llama_cpp.py tests it with programs.

find_library(ggml_library ggml PATHS "${GXCL_GGML_LIBRARY_DIR}" NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(ggml_base_library ggml-base PATHS "${GXCL_GGML_LIBRARY_DIR}" NO_DEFAULT_PATH NO_CACHE REQUIRED)

add_executable(ggml_worker_test worker_test.cpp)
target_link_libraries(ggml_worker_test PRIVATE gxcl_ggml_objects)

add_executable(ggml_backend_test backend_test.cpp)
target_include_directories(ggml_backend_test SYSTEM PRIVATE "${ggml_dir}/include")
target_compile_features(ggml_backend_test PRIVATE cxx_std_17)
target_compile_options(ggml_backend_test PRIVATE ${GXCL_C_WARNINGS})

foreach(program ggml_worker_test ggml_backend_test)
  target_link_libraries(${program} PRIVATE "${ggml_library}" "${ggml_base_library}")
  # The ggml libraries may need a newer C++ library than the compiler's, which they then bring along.
  target_link_options(${program} PRIVATE LINKER:--allow-shlib-undefined)
  add_dependencies(${program} gxcl_ggml)
endforeach()
add_custom_target(ggml_tests DEPENDS ggml_worker_test ggml_backend_test)

add_test(NAME ggml_worker COMMAND ggml_worker_test)
set_tests_properties(ggml_worker PROPERTIES TIMEOUT 100)

# ggml_backend_test_case(NAME TRANSPORTS ARGUMENT EXPECTED_OUTPUT)
function(ggml_backend_test_case name transports argument expected)
  add_test(NAME ${name} COMMAND "${GXCL_TOOL}" run --ggml -n 3 -- $<TARGET_FILE:ggml_backend_test> ${argument})
  set(cache "GXCL_GGML_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache;GXCL_GGML_CACHE_LIMIT=10M")
  set_tests_properties(${name} PROPERTIES
    TIMEOUT 100 ENVIRONMENT "GXCL_SOCKET_IFNAME==lo;GXCL_TRANSPORTS=${transports};GXCL_GGML_DEVICE=CPU;${cache}")
  if(expected)
    set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}" FAIL_REGULAR_EXPRESSION "Sanitizer")
  endif()
endfunction()

foreach(transports shm tcp)
  ggml_backend_test_case(ggml_backend_${transports} ${transports} "" "")
  ggml_backend_test_case(ggml_lost_worker_${transports} ${transports} kill
    "lost rank 2 on host .*the failure was reported")
  ggml_backend_test_case(ggml_bad_command_${transports} ${transports} bad-offset
    "rank 2 on host [^ ]+ has failed: [^\n]*outside buffer.*the failure was reported")
endforeach()
ggml_backend_test_case(ggml_repacked_weight shm repacked
  "the weight was not repacked|the-weight has been repacked.*the read was refused")
