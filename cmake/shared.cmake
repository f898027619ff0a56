# Shared libraries that export the functions of the public headers, and nothing else.

set(public_includes $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Raise it when a program built against the last release would no longer work.
set(abi_version 0)

# Makes lib${name}.so from the objects of the static libraries that follow. `headers` is a pattern in include/heddle.
function(add_shared_library target name headers)
  file(GLOB paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/heddle/${headers})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  set(symbols "")
  foreach(path IN LISTS paths)
    file(READ ${path} text)
    string(REGEX REPLACE "//[^\n]*" "" text "${text}")
    string(REGEX MATCHALL "hd_[a-z0-9_]+\\(" declared "${text}")
    string(APPEND symbols ${declared})
  endforeach()
  string(REPLACE "(" ";\n" symbols "${symbols}")
  set(script ${PROJECT_BINARY_DIR}/${name}.exports)
  file(CONFIGURE OUTPUT ${script} CONTENT "{\nglobal:\n${symbols}local: *;\n};\n")

  add_library(${target} SHARED)
  foreach(part IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  target_link_libraries(${target} PRIVATE ${ARGN}) # for what they link to
  target_include_directories(${target} PUBLIC ${public_includes})
  # Threads and loaded drivers keep pointers into the library, so it is never unloaded.
  target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION ${abi_version} LINKER_LANGUAGE C LINK_DEPENDS ${script}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()
