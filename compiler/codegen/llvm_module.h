// The CPU back end: a routine as an LLVM module, and that module as an ELF object.
#ifndef HEDDLE_CODEGEN_LLVM_MODULE_H
#define HEDDLE_CODEGEN_LLVM_MODULE_H

#include "compiler/ir/stmt.h"

// It has an LLVM context of its own, which goes with `cx`.
typedef struct hd_llvm_module hd_llvm_module;

hd_llvm_module *hd_llvm_module_create(hd_context *cx, const hd_target *target, const hd_routine *routine,
                                      const char *entry);
const char *hd_llvm_module_print(hd_context *cx, const hd_llvm_module *module);
hd_status hd_llvm_module_compile(hd_llvm_module *module, void **out_code, size_t *out_size);

// Whether LLVM can be loaded.
hd_status hd_llvm_probe(void);

#endif
