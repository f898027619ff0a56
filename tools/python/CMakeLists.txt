# The Python package. In a build folder it is python/heddle; scikit-build-core makes a wheel of it.
if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(NOT Python_FOUND)
  message(STATUS "The headers of Python 3.11 or later were not found, so the Python package is not built")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/heddle)
file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
Python_add_library(heddle_python MODULE ${native_sources})
target_link_libraries(heddle_python PRIVATE heddle)
# It exports its entry point alone, so that it can share a process with another copy of Heddle.
target_link_options(heddle_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(heddle_python PROPERTIES
  OUTPUT_NAME _native SUFFIX .abi3.so C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS heddle_python LIBRARY DESTINATION heddle COMPONENT python)
else()
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/heddle heddle/*.py)
  foreach(module IN LISTS modules)
    configure_file(heddle/${module} ${package}/${module} COPYONLY)
  endforeach()
endif()
