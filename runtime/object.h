// Loading the relocatable ELF objects that hold CPU kernels, so that running needs neither LLVM nor a linker.
//
// An object is position-independent, for the host's architecture, and has code and constants but no
// variables. It may import memcpy, memset, memmove and the mathematical functions listed in object.c.
#ifndef HEDDLE_RUNTIME_OBJECT_H
#define HEDDLE_RUNTIME_OBJECT_H

#include "runtime/plan.h"

typedef struct hd_object hd_object;

// `bytes` are aligned to 8, and must outlive the object.
hd_status hd_object_load(const void *bytes, size_t size, hd_object **out_object);
// Tolerates NULL.
void hd_object_destroy(hd_object *object);

// NULL when absent.
hd_cpu_kernel *hd_object_find(const hd_object *object, const char *name);

#endif
