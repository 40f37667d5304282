# For find_package(gxcl): defines gxcl::gxcl, gxcl::static and gxcl::nccl, and GXCL_NCCL_ROOT.

get_filename_component(GXCL_LIB_DIR "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
get_filename_component(GXCL_INCLUDE_DIR "${GXCL_LIB_DIR}/../include" ABSOLUTE)
set(GXCL_NCCL_ROOT "${GXCL_LIB_DIR}/gxcl/nccl")
if(NOT TARGET gxcl::gxcl)
  include("${CMAKE_CURRENT_LIST_DIR}/gxclTargets.cmake")
  add_library(gxcl::nccl SHARED IMPORTED)
  set_target_properties(gxcl::nccl PROPERTIES
    IMPORTED_LOCATION "${GXCL_NCCL_ROOT}/lib/libnccl.so.2"
    IMPORTED_SONAME libnccl.so.2
    IMPORTED_LINK_DEPENDENT_LIBRARIES gxcl::gxcl
    INTERFACE_INCLUDE_DIRECTORIES "${GXCL_NCCL_ROOT}/include")
endif()
