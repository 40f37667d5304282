# Builds libnccl.so.2, in an NCCL root that lies to libgxcl as it does when installed, and offers it as gxcl::nccl.

set(GXCL_NCCL_ROOT "${GXCL_LIB_DIR}/gxcl/nccl")
configure_file(capi/nccl/nccl.h "${GXCL_NCCL_ROOT}/include/nccl.h" COPYONLY)

add_library(gxcl_nccl SHARED capi/nccl/forwarded.c capi/nccl/absent.c)
add_library(gxcl::nccl ALIAS gxcl_nccl)
target_link_libraries(gxcl_nccl PRIVATE gxcl::gxcl)
target_include_directories(gxcl_nccl INTERFACE "${GXCL_NCCL_ROOT}/include")
target_compile_options(gxcl_nccl PRIVATE ${GXCL_C_WARNINGS} -O2 -fvisibility=default)
# A parent project's defaults must not change the name, the place or the exports. The expression keeps a generator with
# several configurations from adding a folder.
set_target_properties(gxcl_nccl PROPERTIES
  OUTPUT_NAME nccl
  SOVERSION 2
  LIBRARY_OUTPUT_DIRECTORY "$<1:${GXCL_NCCL_ROOT}/lib>"
  C_STANDARD 99
  C_VISIBILITY_PRESET default
  SKIP_BUILD_RPATH OFF
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../../.."
  INSTALL_RPATH_USE_LINK_PATH OFF)
foreach(configuration IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
  string(TOUPPER "${configuration}" configuration)
  set_target_properties(gxcl_nccl PROPERTIES
    ${configuration}_POSTFIX "" LIBRARY_OUTPUT_DIRECTORY_${configuration} "${GXCL_NCCL_ROOT}/lib")
endforeach()
# It lies outside the loader's path, and finds libgxcl only by its own.
set(CMAKE_SKIP_RPATH OFF)
set(CMAKE_SKIP_INSTALL_RPATH OFF)

# LD_PRELOAD cannot hold a path with a space. There `gxcl run` gives this name, which no real NCCL has, and the folder.
file(MAKE_DIRECTORY "${GXCL_NCCL_ROOT}/lib")
file(CREATE_LINK libnccl.so.2 "${GXCL_NCCL_ROOT}/lib/libgxcl-nccl.so" SYMBOLIC)
