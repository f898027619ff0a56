cmake_minimum_required(VERSION 3.18)
project(heddle VERSION 0.1.0 LANGUAGES C)

option(HEDDLE_TESTS "Build the tests" ON)
option(HEDDLE_WERROR "Treat warnings as errors" OFF)
set(HEDDLE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_options(-Wall -Wextra -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_compile_definitions(_GNU_SOURCE HD_VERSION="${PROJECT_VERSION}")
if(HEDDLE_WERROR)
  add_compile_options(-Werror)
endif()
if(HEDDLE_SANITIZE)
  add_compile_options(-fsanitize=${HEDDLE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${HEDDLE_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.c)
add_library(heddle_runtime STATIC ${runtime_sources})
set_target_properties(heddle_runtime PROPERTIES OUTPUT_NAME heddle-runtime)
target_include_directories(heddle_runtime PUBLIC include PRIVATE .)
target_link_libraries(heddle_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS compiler/*.c)
file(GLOB_RECURSE embedded CONFIGURE_DEPENDS compiler/* runtime/* include/* ops/*.op schedules/*.sched)
add_custom_command(
  OUTPUT builtin.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=builtin.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${embedded} cmake/embed.cmake
  VERBATIM)
add_library(heddle STATIC ${compiler_sources} builtin.c)
target_include_directories(heddle PRIVATE .)
target_link_libraries(heddle PUBLIC heddle_runtime PRIVATE PkgConfig::XXHASH)
include(cmake/llvm.cmake)
include(cmake/protobuf.cmake)

add_subdirectory(tools)
if(HEDDLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
