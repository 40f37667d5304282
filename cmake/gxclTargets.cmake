# Defines gxcl::gxcl and gxcl::static for the files in GXCL_INCLUDE_DIR and GXCL_LIB_DIR.
# Library.cmake includes this file for a build tree, and gxclConfig.cmake includes it for an installation.

add_library(gxcl::gxcl SHARED IMPORTED ${GXCL_SCOPE})
set_target_properties(gxcl::gxcl PROPERTIES
  IMPORTED_LOCATION "${GXCL_LIB_DIR}/libgxcl.so.0"
  IMPORTED_SONAME libgxcl.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${GXCL_INCLUDE_DIR}")

add_library(gxcl::static STATIC IMPORTED ${GXCL_SCOPE})
set_target_properties(gxcl::static PROPERTIES
  IMPORTED_LOCATION "${GXCL_LIB_DIR}/libgxcl.a"
  INTERFACE_INCLUDE_DIRECTORIES "${GXCL_INCLUDE_DIR}"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m")
