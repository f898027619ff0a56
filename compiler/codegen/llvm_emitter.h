// What the files that build LLVM IR share.
//
// A value is a vector exactly when its expression depends on the current store's lane. Bools are i1, and
// 16-bit floats are i16. A scalar index is i64; a vector of them is i32 where the bounds allow.
#ifndef HEDDLE_CODEGEN_LLVM_EMITTER_H
#define HEDDLE_CODEGEN_LLVM_EMITTER_H

#include "compiler/codegen/legalize.h"
#include "compiler/codegen/llvm_library.h"

// A stretch of code. What was computed in it can be used again while it is open.
typedef struct hd_llvm_scope {
  struct hd_llvm_scope *outer;
  bool is_open;
} hd_llvm_scope;

typedef struct {
  LLVMValueRef ref;
  int depth;                  // of the innermost loop that changes it
  const hd_llvm_scope *scope; // where it holds
  hd_expr lane;               // if it is a vector
} hd_llvm_value;

typedef struct {
  hd_context *cx;
  const hd_llvm *llvm;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef builder;

  const hd_target *target;
  bool is_aarch64;

  LLVMValueRef function, scratch, end; // `end` is that of its tasks
  LLVMBasicBlockRef entry;             // where allocas go
  hd_map values;                       // hd_expr to hd_llvm_value
  hd_map addresses;                    // hd_array to LLVMValueRef
  hd_llvm_scope *scope;
  hd_llvm_scope *statement; // holds what a store may change
  int depth;                // loops around this place
  hd_expr lane;             // of this statement, or NULL
  int lanes;                // 0 without a lane

  LLVMValueRef zeros; // what loads read where their predicate is false
  int64_t zero_bytes;

  bool flushes;          // denormals, at this place
  int mode_changes;      // so far
  LLVMValueRef modes[2]; // x86 loads them from memory: the one that keeps denormals, and the one that flushes
  hd_map products;       // for hd_flushing_run
} hd_llvm_emitter;

// ---- llvm_builder.c. A `lanes` of 0 means a scalar. ----

LLVMTypeRef hd_llvm_integer_type(hd_llvm_emitter *e, int bits, int lanes);
LLVMTypeRef hd_llvm_type(hd_llvm_emitter *e, hd_dtype type, int lanes);
LLVMTypeRef hd_llvm_pointer_type(hd_llvm_emitter *e);
int hd_llvm_lanes(hd_llvm_emitter *e, LLVMValueRef value);

LLVMValueRef hd_llvm_integer(hd_llvm_emitter *e, int bits, int64_t value);
// The i32 vector first, first + step, and so on.
LLVMValueRef hd_llvm_ramp(hd_llvm_emitter *e, int first, int step, int lanes);
// The address of a constant in memory.
LLVMValueRef hd_llvm_constant_global(hd_llvm_emitter *e, const char *name, LLVMValueRef value);
// A vector is returned as it is.
LLVMValueRef hd_llvm_splat(hd_llvm_emitter *e, LLVMValueRef value, int lanes);
// A signed integer, or a vector of them, at another width.
LLVMValueRef hd_llvm_resize(hd_llvm_emitter *e, LLVMValueRef value, int bits);
// These splat their operands as needed.
LLVMValueRef hd_llvm_binary(hd_llvm_emitter *e, LLVMOpcode opcode, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef hd_llvm_select(hd_llvm_emitter *e, LLVMValueRef condition, LLVMValueRef yes, LLVMValueRef no);

LLVMValueRef hd_llvm_intrinsic(hd_llvm_emitter *e, const char *name, LLVMTypeRef *overloads, int count);
LLVMValueRef hd_llvm_call(hd_llvm_emitter *e, LLVMValueRef function, LLVMValueRef *args, int count);
// `index` is LLVMAttributeFunctionIndex, or a parameter's place counted from 1.
void hd_llvm_mark(hd_llvm_emitter *e, LLVMValueRef function, LLVMAttributeIndex index, const char *attribute);

// ---- llvm_expr.c ----

const hd_llvm_value *hd_llvm_emit_expr(hd_llvm_emitter *e, hd_expr x);
// Gives `var` a value in the current scope.
void hd_llvm_bind(hd_llvm_emitter *e, hd_expr var, LLVMValueRef ref, int depth);

// ---- llvm_memory.c ----

void hd_llvm_emit_allocation(hd_llvm_emitter *e, const hd_array *buffer);
LLVMValueRef hd_llvm_emit_load(hd_llvm_emitter *e, hd_expr load);
void hd_llvm_emit_store(hd_llvm_emitter *e, const hd_store *store);
// Likewise, with `value` in place of the store's own. It has the statement's lanes.
void hd_llvm_store_value(hd_llvm_emitter *e, const hd_store *store, LLVMValueRef value);
void hd_llvm_emit_prefetch(hd_llvm_emitter *e, const hd_store *store);
// After the last load.
void hd_llvm_emit_zeros(hd_llvm_emitter *e);

// ---- llvm_instructions.c ----

void hd_llvm_emit_instruction(hd_llvm_emitter *e, const hd_instruction *instruction);

// ---- llvm_stmt.c ----

// Takes an emitter with its first seven fields set.
void hd_llvm_emit_routine(hd_llvm_emitter *e, const hd_routine *routine, const char *entry);

#endif
