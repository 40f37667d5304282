# Runs cargo, and offers its results as gxcl::gxcl and gxcl::static.

find_program(GXCL_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT GXCL_CARGO)
  message(FATAL_ERROR "gxcl is built with Rust's cargo, which was not found; see https://rustup.rs")
endif()
set(GXCL_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")

set(GXCL_TOOL "${PROJECT_BINARY_DIR}/bin/gxcl")
set(GXCL_SHARED "${PROJECT_BINARY_DIR}/lib/libgxcl.so.0")
set(GXCL_STATIC "${PROJECT_BINARY_DIR}/lib/libgxcl.a")

# It always runs, since cargo knows best what is out of date.
add_custom_target(gxcl_build ALL
  COMMAND "${GXCL_CARGO}" build --release --locked --target-dir "${GXCL_CARGO_TARGET_DIR}"
  COMMAND "${CMAKE_COMMAND}" "-DFROM=${GXCL_CARGO_TARGET_DIR}/release" "-DTO=${PROJECT_BINARY_DIR}"
          "-DLD=${CMAKE_LINKER}" "-DOBJCOPY=${CMAKE_OBJCOPY}" "-DAR=${CMAKE_AR}"
          -P "${CMAKE_CURRENT_LIST_DIR}/Collect.cmake"
  BYPRODUCTS "${GXCL_TOOL}" "${GXCL_SHARED}" "${GXCL_STATIC}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

set(GXCL_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/include")
set(GXCL_LIB_DIR "${PROJECT_BINARY_DIR}/lib")
set(GXCL_SCOPE GLOBAL)
include("${CMAKE_CURRENT_LIST_DIR}/gxclTargets.cmake")
add_dependencies(gxcl::gxcl gxcl_build)
add_dependencies(gxcl::static gxcl_build)
