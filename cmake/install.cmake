# What `cmake --install` and CPack give. docs/install.md lists it.
if(NOT HEDDLE_INSTALL)
  return()
endif()
include(CMakePackageConfigHelpers)

set(staged ${PROJECT_BINARY_DIR}/install)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/heddle)

# ---- Libraries and headers ----

set_target_properties(heddle_runtime_shared PROPERTIES EXPORT_NAME runtime)
set_target_properties(heddle_runtime PROPERTIES EXPORT_NAME runtime_static)
set_target_properties(heddle_run PROPERTIES EXPORT_NAME run)
set(exported heddle_runtime_shared heddle_runtime heddle_run)
set(programs heddle_run)
set(libraries heddle-runtime)
if(HEDDLE_RUNTIME_ONLY)
  install(FILES include/heddle/runtime.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/heddle)
else()
  set_target_properties(heddle_shared PROPERTIES EXPORT_NAME heddle)
  set_target_properties(heddle_cli PROPERTIES EXPORT_NAME command)
  list(APPEND exported heddle_shared)
  list(APPEND libraries heddle)
  get_directory_property(tools DIRECTORY tools BUILDSYSTEM_TARGETS)
  foreach(tool IN LISTS tools)
    get_target_property(type ${tool} TYPE)
    if(type STREQUAL "EXECUTABLE")
      list(APPEND programs ${tool})
      list(APPEND exported ${tool})
    endif()
  endforeach()
  install(DIRECTORY include/heddle TYPE INCLUDE)
endif()
install(TARGETS ${exported} EXPORT heddle-targets)

# ---- For CMake and pkg-config. Neither file has the prefix in it, so an installed copy can move. ----

install(EXPORT heddle-targets NAMESPACE heddle:: DESTINATION ${package_dir})
write_basic_package_version_file(${staged}/heddle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/heddle-config.cmake ${staged}/heddle-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH to_includes ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library IN LISTS libraries)
  configure_file(cmake/library.pc.in ${staged}/${library}.pc @ONLY)
  install(FILES ${staged}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# ---- For people ----

# Each program's manual page is made from its --help.
if(NOT CMAKE_CROSSCOMPILING)
  foreach(program IN LISTS programs)
    get_target_property(name ${program} OUTPUT_NAME)
    if(NOT name)
      set(name ${program})
    endif()
    install(CODE "
      execute_process(COMMAND \"${CMAKE_COMMAND}\" \"-DPROGRAM=$<TARGET_FILE:${program}>\" -DVERSION=${PROJECT_VERSION}
        \"-DOUTPUT=${staged}/${name}.1\" -P \"${PROJECT_SOURCE_DIR}/cmake/manual.cmake\")")
    install(FILES ${staged}/${name}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  endforeach()
endif()

install(FILES tools/completion/heddle.bash RENAME heddle-run
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES tools/completion/_heddle DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(FILES LICENSE RENAME copyright TYPE DOC)
if(NOT HEDDLE_RUNTIME_ONLY)
  install(FILES tools/completion/heddle.bash RENAME heddle
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES README.md CHANGELOG.md TYPE DOC)
  install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE PATTERN build EXCLUDE)
  # The example programs need these, and a system may leave out documentation.
  install(DIRECTORY examples/denoise examples/lenet DESTINATION share/heddle/examples
    FILES_MATCHING PATTERN *.net PATTERN *.txt PATTERN *.bin PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY ops schedules DESTINATION ${CMAKE_INSTALL_DATADIR}/heddle) # to read and copy; they are built in
endif()

if(is_top_level)
  include(cmake/package.cmake)
endif()
