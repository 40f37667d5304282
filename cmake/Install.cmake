# The install rules, and the archive that cpack makes.
# The installed files find each other by relative paths, so the prefix can be moved.

include(CMakePackageConfigHelpers)
write_basic_package_version_file(gxclConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file("${CMAKE_CURRENT_LIST_DIR}/gxcl.pc.in" gxcl.pc @ONLY)

install(PROGRAMS "${GXCL_TOOL}" DESTINATION bin)
install(DIRECTORY "${GXCL_INCLUDE_DIR}/" DESTINATION include FILES_MATCHING PATTERN "*.h" PATTERN "*.hpp")
install(FILES "${GXCL_SHARED}" "${GXCL_LIB_DIR}/libgxcl.so" "${GXCL_STATIC}" DESTINATION lib)
install(DIRECTORY "${GXCL_NCCL_ROOT}" DESTINATION lib/gxcl USE_SOURCE_PERMISSIONS)
install(FILES "${PROJECT_BINARY_DIR}/gxcl.pc" DESTINATION lib/pkgconfig)
install(FILES "${CMAKE_CURRENT_LIST_DIR}/gxclConfig.cmake" "${CMAKE_CURRENT_LIST_DIR}/gxclTargets.cmake"
              "${PROJECT_BINARY_DIR}/gxclConfigVersion.cmake" DESTINATION lib/cmake/gxcl)
install(DIRECTORY "${PROJECT_BINARY_DIR}/share/" DESTINATION share)
install(FILES LICENSE-APACHE LICENSE-MIT DESTINATION share/doc/gxcl)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "gxcl-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
  include(CPack)
endif()
