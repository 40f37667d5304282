# Builds the libraries and the tool with cargo, and offers the libraries as gxcl::gxcl and gxcl::static.

find_program(GXCL_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT GXCL_CARGO)
  message(FATAL_ERROR "gxcl is built with Rust's cargo, which was not found; see https://rustup.rs")
endif()

# Chooses where cargo builds. If `cargo build --release` has already run in the source tree, its folder is used again,
# so that nothing is compiled twice. Otherwise, or if that folder is read-only, cargo builds inside CMake's build tree.
function(gxcl_choose_cargo_target_dir result)
  set(${result} "${PROJECT_BINARY_DIR}/cargo" PARENT_SCOPE)

  # Cargo is asked for its folder, because CARGO_TARGET_DIR and its configuration files can move it.
  execute_process(
    COMMAND "${GXCL_CARGO}" metadata --no-deps --format-version 1
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    OUTPUT_VARIABLE metadata
    RESULT_VARIABLE metadata_status)
  if(NOT metadata_status EQUAL 0)
    return()
  endif()
  string(JSON target_dir GET "${metadata}" target_directory)

  execute_process(COMMAND test -w "${target_dir}/release" RESULT_VARIABLE writable_status)
  if(writable_status EQUAL 0)
    set(${result} "${target_dir}" PARENT_SCOPE)
  endif()
endfunction()

if(NOT GXCL_CARGO_TARGET_DIR)
  gxcl_choose_cargo_target_dir(GXCL_CARGO_TARGET_DIR)
endif()
set(GXCL_CARGO_TARGET_DIR "${GXCL_CARGO_TARGET_DIR}" CACHE PATH "Where cargo builds")
message(STATUS "gxcl: cargo builds in ${GXCL_CARGO_TARGET_DIR}")

set(GXCL_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/include")
set(GXCL_LIB_DIR "${PROJECT_BINARY_DIR}/lib")
set(GXCL_TOOL "${PROJECT_BINARY_DIR}/bin/gxcl")
set(GXCL_SHARED "${GXCL_LIB_DIR}/libgxcl.so.0")
set(GXCL_STATIC "${GXCL_LIB_DIR}/libgxcl.a")

# This target runs in every build, because only cargo knows which Rust code is out of date.
add_custom_target(gxcl_build ALL
  COMMAND "${GXCL_CARGO}" build --release --locked --target-dir "${GXCL_CARGO_TARGET_DIR}"
  COMMAND "${CMAKE_COMMAND}" "-DFROM=${GXCL_CARGO_TARGET_DIR}/release" "-DTO=${PROJECT_BINARY_DIR}"
          "-DNM=${CMAKE_NM}" "-DLD=${CMAKE_LINKER}" "-DOBJCOPY=${CMAKE_OBJCOPY}" "-DAR=${CMAKE_AR}"
          -P "${CMAKE_CURRENT_LIST_DIR}/Collect.cmake"
  BYPRODUCTS "${GXCL_TOOL}" "${GXCL_SHARED}" "${GXCL_STATIC}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

# A parent project sees imported targets only if they are global.
set(GXCL_SCOPE GLOBAL)
include("${CMAKE_CURRENT_LIST_DIR}/gxclTargets.cmake")
add_dependencies(gxcl::gxcl gxcl_build)
add_dependencies(gxcl::static gxcl_build)
