enable_language(CXX)

# Runs a program on three ranks, once on shared memory and once on TCP.
function(gxcl_three_rank_test test)
  target_compile_options(${test} PRIVATE ${GXCL_C_WARNINGS})
  add_test(NAME ${test} COMMAND "${GXCL_TOOL}" run -n 3 -- $<TARGET_FILE:${test}>)
  add_test(NAME ${test}_tcp COMMAND "${GXCL_TOOL}" run -n 3 -- env GXCL_TRANSPORTS=tcp $<TARGET_FILE:${test}>)
  set_tests_properties(${test} ${test}_tcp PROPERTIES TIMEOUT 60 ENVIRONMENT GXCL_SOCKET_IFNAME==lo)
endfunction()

find_package(Threads REQUIRED)

# Each C test is built as C99 against the shared library, and as C++ against the static one.
foreach(name collectives engine_kit exchange lifecycle requests)
  add_executable(${name}_c99 ${name}.c)
  target_link_libraries(${name}_c99 PRIVATE gxcl::gxcl Threads::Threads)

  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${name}.c\"\n")
  add_executable(${name}_cxx "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  target_link_libraries(${name}_cxx PRIVATE gxcl::static)

  foreach(test ${name}_c99 ${name}_cxx)
    set_target_properties(${test} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF CXX_STANDARD 11 CXX_EXTENSIONS OFF)
    gxcl_three_rank_test(${test})
  endforeach()
endforeach()

# The tests of gxcl.hpp also cover std::span when they are built as C++20. Without optimisation they build much sooner.
foreach(standard 17 20)
  set(test header_cxx${standard})
  add_executable(${test} cpp/main.cpp cpp/collectives.cpp cpp/groups.cpp cpp/lifecycle.cpp)
  target_link_libraries(${test} PRIVATE gxcl::gxcl Threads::Threads)
  target_compile_options(${test} PRIVATE -O0 -Wshadow -Wconversion)
  set_target_properties(${test} PROPERTIES CXX_STANDARD ${standard} CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
  gxcl_three_rank_test(${test})
endforeach()

add_test(NAME overlap_example COMMAND "${GXCL_TOOL}" run -n 4 -- $<TARGET_FILE:overlap>)
set_tests_properties(overlap_example PROPERTIES TIMEOUT 60 PASS_REGULAR_EXPRESSION "^sum over 4 ranks: 10\n$")

add_test(NAME all_reduce_example COMMAND "${GXCL_TOOL}" run -n 4 -- $<TARGET_FILE:all_reduce>)
set_tests_properties(all_reduce_example PROPERTIES TIMEOUT 60 PASS_REGULAR_EXPRESSION "^sum over 4 ranks: 10 20 30 40\n$")

foreach(transports shm tcp)
  foreach(ranks 1 3 9)
    set(test experts_example_${transports}_${ranks})
    add_test(NAME ${test} COMMAND "${GXCL_TOOL}" run -n ${ranks} -- $<TARGET_FILE:experts>)
    set_tests_properties(${test} PROPERTIES
      TIMEOUT 60 ENVIRONMENT "GXCL_SOCKET_IFNAME==lo;GXCL_TRANSPORTS=${transports}"
      PASS_REGULAR_EXPRESSION "^6 layers on ${ranks} ranks give a single rank's bits\n$")
  endforeach()
  add_test(NAME recover_example_${transports} COMMAND "${GXCL_TOOL}" run -n 4 --keep-going -- $<TARGET_FILE:recover>)
  set_tests_properties(recover_example_${transports} PROPERTIES
    TIMEOUT 60 ENVIRONMENT "GXCL_SOCKET_IFNAME==lo;GXCL_TRANSPORTS=${transports}"
    PASS_REGULAR_EXPRESSION "process of rank 0 has ended.*shrunk to 3 ranks.*step 2: 4 ranks.*step 4: 4 ranks"
    FAIL_REGULAR_EXPRESSION "replacement failed|exited")
endforeach()

add_executable(nccl_client nccl/main.c nccl/ranks.c nccl/pytorch.c nccl/alone.c)
target_link_libraries(nccl_client PRIVATE gxcl::nccl)
target_compile_options(nccl_client PRIVATE ${GXCL_C_WARNINGS})
set_target_properties(nccl_client PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
# These are the variables that vLLM sets for batch invariance.
set(tuning "NCCL_ALGO=ring,tree\;allreduce:tree" NCCL_PROTO=Simple NCCL_MAX_NCHANNELS=1 NCCL_NTHREADS=1)
foreach(transports shm tcp)
  add_test(NAME nccl_client_${transports} COMMAND nccl_client)
  set_tests_properties(nccl_client_${transports} PROPERTIES
    TIMEOUT 60 ENVIRONMENT "${tuning};NCCL_SOCKET_IFNAME==lo;NCCL_DEBUG=VERSION;GXCL_TRANSPORTS=${transports}"
    PASS_REGULAR_EXPRESSION "gxcl: version [0-9.]+ is in use, for 4 ranks. transports: ${transports}.*passed")
endforeach()

file(CONFIGURE OUTPUT nccl_device.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/nccl_device.c\"\n")
add_executable(nccl_device_c99 nccl_device.c)
add_executable(nccl_device_cxx "${CMAKE_CURRENT_BINARY_DIR}/nccl_device.cpp")
foreach(test nccl_device_c99 nccl_device_cxx)
  target_link_libraries(${test} PRIVATE gxcl::nccl)
  target_compile_options(${test} PRIVATE ${GXCL_C_WARNINGS})
  set_target_properties(${test} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF CXX_STANDARD 11 CXX_EXTENSIONS OFF)
  add_test(NAME ${test} COMMAND ${test})
  set_tests_properties(${test} PROPERTIES TIMEOUT 60 ENVIRONMENT GXCL_SOCKET_IFNAME==lo)
endforeach()

# These need a CUDA driver, so scripts/test and scripts/gpu-check run them.
foreach(name conformance timing)
  add_executable(device_${name} device/${name}.c)
  target_link_libraries(device_${name} PRIVATE gxcl::nccl ${CMAKE_DL_LIBS})
  target_compile_options(device_${name} PRIVATE ${GXCL_C_WARNINGS})
  set_target_properties(device_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
endforeach()

add_test(NAME installed_package COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/installed/check" "${PROJECT_BINARY_DIR}")
get_filename_component(cmake_folder "${CMAKE_COMMAND}" DIRECTORY)
set_tests_properties(installed_package PROPERTIES TIMEOUT 300 ENVIRONMENT "PATH=${cmake_folder}:$ENV{PATH}")
