# Builds libggml-gxcl.so against the headers in GXCL_GGML_SOURCE_DIR. It compiles nothing of ggml, and leaves ggml's
# functions undefined: the program that loads it has them.

enable_language(CXX)

# The user names a llama.cpp tree, or ggml's own. A relative path counts from the top of the source tree.
get_filename_component(source_tree "${GXCL_GGML_SOURCE_DIR}" ABSOLUTE BASE_DIR "${CMAKE_SOURCE_DIR}")
set(ggml_dir "${source_tree}")
if(EXISTS "${source_tree}/ggml/src")
  set(ggml_dir "${source_tree}/ggml")
endif()
if(NOT EXISTS "${ggml_dir}/src/ggml-backend-impl.h")
  message(FATAL_ERROR "GXCL_GGML_SOURCE_DIR must be the source tree of llama.cpp, but ${source_tree} has no "
                      "ggml/src/ggml-backend-impl.h")
endif()
if(NOT EXISTS "${ggml_dir}/src/ggml-backend-meta.cpp")
  message(FATAL_ERROR "The llama.cpp in ${source_tree} is too old to split by tensors; use b9222 or later")
endif()

# The version and the commit are found as ggml's own build finds them.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${ggml_dir}/CMakeLists.txt")
file(STRINGS "${ggml_dir}/CMakeLists.txt" version_lines REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_numbers "${version_lines}")
list(JOIN version_numbers "." ggml_version)
set(ggml_commit unknown)
find_package(Git QUIET)
if(GIT_FOUND AND EXISTS "${source_tree}/.git")
  execute_process(COMMAND "${GIT_EXECUTABLE}" rev-parse --short HEAD WORKING_DIRECTORY "${source_tree}"
    OUTPUT_VARIABLE head OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(head)
    set(ggml_commit "${head}")
  endif()
endif()
message(STATUS "gxcl: libggml-gxcl.so is built for ggml ${ggml_version}, commit ${ggml_commit}")

find_package(Threads REQUIRED)

# The tests link these objects too.
add_library(gxcl_ggml_objects OBJECT
  client/client.cpp
  client/command_queues.cpp
  client/ggml_backend.cpp
  client/ggml_buffer.cpp
  client/ggml_device.cpp
  client/graph_cache.cpp
  client/graph_encoder.cpp
  client/read_ahead.cpp
  client/remote_buffer.cpp
  client/weight_upload.cpp
  common/commands.cpp
  common/ggml_version.cpp
  common/job.cpp
  common/settings.cpp
  worker/buffers.cpp
  worker/executor.cpp
  worker/graph.cpp
  worker/host_resources.cpp
  worker/local_device.cpp
  worker/repacker.cpp
  worker/weight_cache.cpp
  worker/worker.cpp)
target_compile_features(gxcl_ggml_objects PUBLIC cxx_std_17)
target_compile_options(gxcl_ggml_objects PUBLIC ${GXCL_C_WARNINGS} -Wshadow -Wconversion -Wno-sign-conversion)
target_compile_definitions(gxcl_ggml_objects PRIVATE
  GXCL_GGML_VERSION="${ggml_version}" GXCL_GGML_COMMIT="${ggml_commit}")
target_include_directories(gxcl_ggml_objects PUBLIC .)
target_include_directories(gxcl_ggml_objects SYSTEM PUBLIC "${ggml_dir}/include" "${ggml_dir}/src")
target_link_libraries(gxcl_ggml_objects PUBLIC gxcl::gxcl Threads::Threads)
# Most of the time for each file would go into the same standard headers, so the files are compiled in a few groups.
set_target_properties(gxcl_ggml_objects PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 11)

add_library(gxcl_ggml MODULE plugin.cpp)
target_link_libraries(gxcl_ggml PRIVATE gxcl_ggml_objects)
# ggml closes a library whose init has failed, and opens it again later. With nodelete it then fails only once.
target_link_options(gxcl_ggml PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
# It lies beside libgxcl in the build tree and in an installation, so one run path serves both.
set_target_properties(gxcl_ggml PROPERTIES
  OUTPUT_NAME ggml-gxcl
  LIBRARY_OUTPUT_DIRECTORY "$<1:${GXCL_LIB_DIR}>"
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN"
  INSTALL_RPATH_USE_LINK_PATH OFF)
if(GXCL_INSTALL)
  install(TARGETS gxcl_ggml LIBRARY DESTINATION lib)
endif()

set(GXCL_GGML_LIBRARY_DIR "" CACHE PATH "The folder with libggml.so, for the back end's tests")
if(GXCL_BUILD_TESTS AND GXCL_GGML_LIBRARY_DIR)
  add_subdirectory(tests)
endif()
