# For find_package(gxcl): defines gxcl::gxcl and gxcl::static.

get_filename_component(GXCL_LIB_DIR "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
get_filename_component(GXCL_INCLUDE_DIR "${GXCL_LIB_DIR}/../include" ABSOLUTE)
if(NOT TARGET gxcl::gxcl)
  include("${CMAKE_CURRENT_LIST_DIR}/gxclTargets.cmake")
endif()
