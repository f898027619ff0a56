pkg_check_modules(FORMATS REQUIRED IMPORTED_TARGET libpng libjpeg libexif zlib libzip)

# Readers and writers of tensors and pictures, for the programs in this folder.
file(GLOB io_sources CONFIGURE_DEPENDS io/*.c)
add_library(heddle_io STATIC ${io_sources} ${PROJECT_SOURCE_DIR}/compiler/import/weights/npy_header.c
  ${PROJECT_SOURCE_DIR}/compiler/base/draft.c)
target_include_directories(heddle_io PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(heddle_io PUBLIC heddle_runtime PRIVATE PkgConfig::FORMATS)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(heddle_cli ${cli_sources})
set_target_properties(heddle_cli PROPERTIES OUTPUT_NAME heddle)
target_link_libraries(heddle_cli PRIVATE heddle heddle_io PkgConfig::JANSSON)

# The example programs look for their networks in ../share/heddle/examples.
foreach(name denoise lenet)
  add_executable(heddle-${name} examples/${name}.c examples/example.c)
  target_link_libraries(heddle-${name} PRIVATE heddle heddle_io)
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/heddle)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/examples ${PROJECT_BINARY_DIR}/share/heddle/examples SYMBOLIC)

add_subdirectory(python)
