# heddle-run takes the parts of ../io that need libc alone.
add_executable(heddle_run main.c ../io/array.c ../io/error.c ../io/npy.c ../io/replace.c
  ${PROJECT_SOURCE_DIR}/compiler/import/weights/npy_header.c ${PROJECT_SOURCE_DIR}/compiler/base/draft.c)
set_target_properties(heddle_run PROPERTIES OUTPUT_NAME heddle-run)
target_include_directories(heddle_run PRIVATE .. ${PROJECT_SOURCE_DIR})
target_link_libraries(heddle_run PRIVATE heddle_runtime)
