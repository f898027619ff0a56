# Generates C from the importers' schemas, and adds it to the library.
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C NAMES protoc-c protoc REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS compiler/import/*.proto)
foreach(schema IN LISTS schemas)
  get_filename_component(name ${schema} NAME_WE)
  get_filename_component(folder ${schema} DIRECTORY)
  add_custom_command(
    OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
    COMMAND ${PROTOC_C} --proto_path=${folder} --c_out=${generated} ${schema}
    DEPENDS ${schema}
    VERBATIM)
  target_sources(heddle PRIVATE ${generated}/${name}.pb-c.c)
endforeach()
target_include_directories(heddle SYSTEM PRIVATE ${generated})
target_link_libraries(heddle PRIVATE PkgConfig::PROTOBUF_C)
