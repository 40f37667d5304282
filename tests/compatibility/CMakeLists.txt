# Replaces the release's top-level file, so that its C tests and examples link to an installed gxcl. See ./run.
cmake_minimum_required(VERSION 3.21)
project(gxcl_compatibility C)

find_package(gxcl 0.1 REQUIRED)
set(CMAKE_BUILD_TYPE Release)
set(GXCL_C_WARNINGS -Wall -Wextra -Wpedantic -Werror)

enable_testing()
add_subdirectory(examples_c)
add_subdirectory(c_tests)
add_subdirectory(benches)
