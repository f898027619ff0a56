// What a compiled CPU kernel needs, read from its instructions.
#ifndef HEDDLE_CODEGEN_LLVM_NEEDS_H
#define HEDDLE_CODEGEN_LLVM_NEEDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  int vector_registers;
  int64_t stack_bytes; // spilled registers, and arrays that could not be kept in any
} hd_object_needs;

// False for anything but an ELF object for a CPU that LLVM can disassemble, and where there is no LLVM.
bool hd_object_needs_read(const void *code, size_t size, hd_object_needs *out_needs);

#endif
