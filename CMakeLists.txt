# Builds gxcl for C and C++ projects. Cargo compiles the library and the tool; CMake adds the NCCL library, the examples,
# the C tests, the ggml back end and the install rules. Read cmake/Library.cmake first.
cmake_minimum_required(VERSION 3.21)

# The version is stated once, in Cargo.toml.
file(STRINGS Cargo.toml version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(gxcl VERSION ${version} DESCRIPTION "Collective communication for split models" LANGUAGES C)

option(GXCL_BUILD_EXAMPLES "Build examples_c/" ${PROJECT_IS_TOP_LEVEL})
option(GXCL_BUILD_TESTS "Build c_tests/ and benches/, and treat warnings as errors" OFF)
option(GXCL_INSTALL "Make install rules" ${PROJECT_IS_TOP_LEVEL})
set(GXCL_GGML_SOURCE_DIR "" CACHE PATH "The source tree of llama.cpp, for which to build libggml-gxcl.so")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type of the examples and tests" FORCE)
endif()

set(GXCL_C_WARNINGS -Wall -Wextra -Wpedantic $<$<BOOL:${GXCL_BUILD_TESTS}>:-Werror>)

include(cmake/Library.cmake)
include(cmake/Nccl.cmake)
if(GXCL_INSTALL)
  include(cmake/Install.cmake)
endif()
if(GXCL_BUILD_EXAMPLES)
  add_subdirectory(examples_c)
endif()
if(GXCL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(c_tests)
  add_subdirectory(benches)
endif()
if(GXCL_GGML_SOURCE_DIR)
  add_subdirectory(integrations/ggml)
endif()
