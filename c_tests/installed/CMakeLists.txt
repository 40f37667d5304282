# A user's project.
cmake_minimum_required(VERSION 3.21)
project(consumer C)

find_package(gxcl 0.1 REQUIRED)
foreach(library gxcl static)
  add_executable(with_${library} ../../examples_c/all_reduce.c)
  target_link_libraries(with_${library} PRIVATE gxcl::${library})
endforeach()
