# What `cmake --install` gives: the library, its headers, the command, a CMake
# package and weft.pc. The installed tree can be moved.

include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_property(TARGET weft ${weft_modules} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
set_property(TARGET weft_command APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_target_properties(weft ${weft_modules} weft_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS weft EXPORT weft-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS weft_command ${weft_modules} LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")

weft_headers(headers weft.h transport/backend.h)
foreach(header IN LISTS headers)
  cmake_path(GET header PARENT_PATH directory)
  install(FILES "${header}" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/weft/${directory}")
endforeach()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/weft")
install(EXPORT weft-targets NAMESPACE weft:: DESTINATION "${package_dir}")
configure_package_config_file(cmake/weft-config.cmake.in weft-config.cmake INSTALL_DESTINATION "${package_dir}")
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/weft-config.cmake" "${PROJECT_BINARY_DIR}/weft-config-version.cmake"
  DESTINATION "${package_dir}")

file(RELATIVE_PATH lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM weft_abseil PREPEND absl_ OUTPUT_VARIABLE abseil_modules)
list(JOIN abseil_modules " " abseil_modules)
configure_file(cmake/weft.pc.in weft.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/weft.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
