# LLVM is loaded when first needed, so the build takes only its C headers and notes where its library was.
find_program(HEDDLE_LLVM_CONFIG
  NAMES llvm-config-22 llvm-config-21 llvm-config-20 llvm-config-19 llvm-config-18 llvm-config-17 llvm-config-16
        llvm-config
  DOC "The llvm-config of LLVM 16 or later")
if(NOT HEDDLE_LLVM_CONFIG)
  message(FATAL_ERROR "LLVM 16 or later was not found. Install llvm-16-dev, or set HEDDLE_LLVM_CONFIG.")
endif()

foreach(fact version includedir libdir)
  execute_process(COMMAND ${HEDDLE_LLVM_CONFIG} --${fact} OUTPUT_VARIABLE llvm_${fact} OUTPUT_STRIP_TRAILING_WHITESPACE)
endforeach()
if(llvm_version VERSION_LESS 16 OR NOT EXISTS ${llvm_includedir}/llvm-c/Core.h)
  set(llvm_rejected ${HEDDLE_LLVM_CONFIG})
  unset(HEDDLE_LLVM_CONFIG CACHE)
  message(FATAL_ERROR "The headers of LLVM 16 or later are needed, and ${llvm_rejected} (${llvm_version}) has none. "
                      "Install llvm-16-dev, or set HEDDLE_LLVM_CONFIG.")
endif()
message(STATUS "Using the headers of LLVM ${llvm_version}")

target_include_directories(heddle SYSTEM PRIVATE ${llvm_includedir})
set_source_files_properties(compiler/codegen/llvm_library.c PROPERTIES COMPILE_DEFINITIONS
  "HD_LLVM_DIRECTORY=\"${llvm_libdir}\"")
