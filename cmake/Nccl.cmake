# Builds libnccl.so.2, which forwards NCCL's calls to libgxcl, and offers it as gxcl::nccl.
#
# It gets an NCCL root of its own: a folder with include/ and lib/. That folder has the same path relative to libgxcl in
# the build tree as in an installation, so one run path serves both.

set(GXCL_NCCL_ROOT "${GXCL_LIB_DIR}/gxcl/nccl")
foreach(header nccl.h nccl_device.h nccl_device/kernel_calls.h)
  configure_file(capi/nccl/${header} "${GXCL_NCCL_ROOT}/include/${header}" COPYONLY)
endforeach()

add_library(gxcl_nccl SHARED capi/nccl/forwarded.c capi/nccl/absent.c)
add_library(gxcl::nccl ALIAS gxcl_nccl)
target_link_libraries(gxcl_nccl PRIVATE gxcl::gxcl)
target_include_directories(gxcl_nccl INTERFACE "${GXCL_NCCL_ROOT}/include")
target_compile_options(gxcl_nccl PRIVATE ${GXCL_C_WARNINGS} -O2 -fvisibility=default)
# A parent project's defaults must not change the library's name, folder or exports. The generator expression $<1:...>
# stops a multi-configuration generator from adding a subfolder.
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
# The library finds libgxcl only through its run path, so a parent project must not switch run paths off.
set(CMAKE_SKIP_RPATH OFF)
set(CMAKE_SKIP_INSTALL_RPATH OFF)

# LD_PRELOAD cannot hold a path with a space. For such a path, `gxcl run --nccl` preloads the bare name of this link,
# which no real NCCL has, and adds the folder to the loader's search path.
file(MAKE_DIRECTORY "${GXCL_NCCL_ROOT}/lib")
file(CREATE_LINK libnccl.so.2 "${GXCL_NCCL_ROOT}/lib/libgxcl-nccl.so" SYMBOLIC)
