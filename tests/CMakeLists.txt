pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "cmocka was not found, so the tests are not built")
  return()
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC HD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC heddle PkgConfig::CMOCKA)

# Each file in unit/ is one program, in a folder named for the source that it tests.
file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS unit/*.c)
foreach(source IN LISTS unit_tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(test_${name} ${source})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(test_${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()

# The runtime's tests load kernels and a stand-in for NVIDIA's driver, and read the vendors' headers if present.
add_library(cpu_kernels OBJECT fixtures/cpu_kernels.c)
target_compile_options(cpu_kernels PRIVATE -fno-sanitize=all -fno-stack-protector -fno-lto -U_FORTIFY_SOURCE)
foreach(folder fake fake_old)
  add_library(${folder}_cuda SHARED fixtures/cuda_driver.c)
  set_target_properties(${folder}_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_include_directories(${folder}_cuda PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
endforeach()
target_compile_definitions(fake_old_cuda PRIVATE FAKE_11_2)
add_test(NAME executor_with_old_driver COMMAND test_executor $<TARGET_FILE:fake_old_cuda>)
add_library(fake_cudnn SHARED fixtures/cudnn.c)
set_target_properties(fake_cudnn PROPERTIES OUTPUT_NAME cudnn SOVERSION 9 LIBRARY_OUTPUT_DIRECTORY fake)
target_include_directories(fake_cudnn PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fake_cudnn PRIVATE fake_cuda m)
foreach(test test_executor test_ranged_plans test_counted_plans test_queued_sessions)
  add_dependencies(${test} cpu_kernels fake_cuda fake_old_cuda)
  target_compile_definitions(${test} PRIVATE
    HD_CPU_KERNELS="$<TARGET_OBJECTS:cpu_kernels>" HD_FAKE_CUDA="$<TARGET_FILE:fake_cuda>")
endforeach()
find_path(CUDA_HEADERS cuda.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(test_gpu_declarations SYSTEM PRIVATE ${CUDA_HEADERS})
  target_include_directories(test_codegen_libraries SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

# Python's tests preload this.
add_library(opencl_limits SHARED fixtures/opencl_limits.c)
set_target_properties(opencl_limits PROPERTIES LIBRARY_OUTPUT_DIRECTORY fake)
target_include_directories(opencl_limits PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(opencl_limits PRIVATE ${CMAKE_DL_LIBS})

# This test counts the library's allocations and parses.
foreach(function malloc calloc realloc aligned_alloc mmap hd_source_model_parse)
  target_link_options(test_api PRIVATE LINKER:--wrap=${function})
endforeach()

# This one runs CUDA kernels on the simulator, between calls of the stand-in for cuDNN.
add_dependencies(test_engines fake_cudnn)
target_compile_definitions(test_engines PRIVATE HD_FAKE_CUDNN="$<TARGET_FILE:fake_cudnn>")
target_link_options(test_engines PRIVATE LINKER:--wrap=hd_translate LINKER:--wrap=hd_nvrtc_compile)

# This one makes devices fail.
target_link_options(test_several_devices PRIVATE LINKER:--wrap=hd_program_run)

# This one makes chosen candidates crash, hang or be slow to compile.
foreach(function hd_program_run hd_program_profile hd_compile_modules)
  target_link_options(test_tune PRIVATE LINKER:--wrap=${function})
endforeach()

# This one is killed in a write, or finds the disk full.
target_link_options(test_stress PRIVATE LINKER:--wrap=write)

add_subdirectory(fuzz)
