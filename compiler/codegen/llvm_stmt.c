// Statements and whole routines as LLVM IR.
#include <string.h>

#include "compiler/codegen/flushing.h"
#include "compiler/codegen/llvm_emitter.h"
#include "runtime/host.h"

static void emit_stmt(hd_llvm_emitter *e, hd_stmt s);

// ---- Scopes ----

static hd_llvm_scope *new_scope(hd_llvm_emitter *e) {
  hd_llvm_scope *scope = HD_NEW(e->cx, hd_llvm_scope);
  *scope = (hd_llvm_scope){e->scope, true};
  return scope;
}

// Emits `body` in a scope of its own, in which `var`, if there is one, is `value`.
static void emit_scoped(hd_llvm_emitter *e, hd_expr var, LLVMValueRef value, int depth, hd_stmt body) {
  e->scope = new_scope(e);
  if (var) hd_llvm_bind(e, var, value, depth);
  emit_stmt(e, body);
  e->scope->is_open = false;
  e->scope = e->scope->outer;
}

// Forgets all that was read from memory that stores can change.
static void begin_statement(hd_llvm_emitter *e, hd_expr lane) {
  if (e->statement) e->statement->is_open = false;
  e->statement = new_scope(e);
  e->lane = lane;
  e->lanes = lane ? (int)lane->hi + 1 : 0;
}

// ---- Control flow ----

static LLVMBasicBlockRef new_block(hd_llvm_emitter *e, const char *name) {
  return e->llvm->AppendBasicBlockInContext(e->context, e->function, name);
}

// Gives the block to which a loop goes when `condition` fails.
static LLVMBasicBlockRef emit_exit(hd_llvm_emitter *e, hd_expr var, LLVMValueRef counter, hd_expr condition) {
  e->scope = new_scope(e);
  hd_llvm_bind(e, var, counter, e->depth);
  begin_statement(e, NULL);
  LLVMValueRef holds = hd_llvm_emit_expr(e, condition)->ref;
  e->scope->is_open = false;
  e->scope = e->scope->outer;
  LLVMBasicBlockRef step = new_block(e, "step"), after = new_block(e, "end.while");
  e->llvm->BuildCondBr(e->builder, holds, step, after);
  e->llvm->PositionBuilderAtEnd(e->builder, step);
  return after;
}

// Takes begin < end. `condition` may be NULL.
static void emit_loop(hd_llvm_emitter *e, hd_expr var, LLVMValueRef begin, LLVMValueRef end,
                      hd_expr condition, hd_stmt body) {
  const char *name = var ? var->name : "task";
  LLVMBasicBlockRef before = e->llvm->GetInsertBlock(e->builder);
  LLVMBasicBlockRef top = new_block(e, hd_format(e->cx, "for.%s", name));
  e->llvm->BuildBr(e->builder, top);
  e->llvm->PositionBuilderAtEnd(e->builder, top);
  LLVMValueRef counter = e->llvm->BuildPhi(e->builder, hd_llvm_type(e, HD_INDEX, 0), name);
  e->llvm->AddIncoming(counter, &begin, &before, 1);

  e->depth++;
  LLVMBasicBlockRef after = condition ? emit_exit(e, var, counter, condition) : NULL;
  emit_scoped(e, var, counter, e->depth, body);
  e->depth--;

  LLVMBasicBlockRef bottom = e->llvm->GetInsertBlock(e->builder);
  if (!after) after = new_block(e, hd_format(e->cx, "end.%s", name));
  LLVMValueRef next = e->llvm->BuildNSWAdd(e->builder, counter, hd_llvm_integer(e, 64, 1), "");
  e->llvm->AddIncoming(counter, &next, &bottom, 1);
  e->llvm->BuildCondBr(e->builder, e->llvm->BuildICmp(e->builder, LLVMIntNE, next, end, ""), top, after);
  e->llvm->PositionBuilderAtEnd(e->builder, after);
}

static void emit_for(hd_llvm_emitter *e, hd_stmt s) {
  HD_ASSERT(e->cx, s->loop.kind <= HD_ROLLED);
  hd_expr var = s->loop.var;
  LLVMValueRef begin = hd_llvm_integer(e, 64, var->lo);
  if (!s->loop.end) {
    emit_loop(e, var, begin, hd_llvm_integer(e, 64, var->hi + 1), s->loop.condition, s->loop.body);
    return;
  }
  LLVMValueRef end = hd_llvm_emit_expr(e, s->loop.end)->ref;
  LLVMBasicBlockRef some = new_block(e, "some"), after = new_block(e, "end.some");
  e->llvm->BuildCondBr(e->builder, e->llvm->BuildICmp(e->builder, LLVMIntSLT, begin, end, ""), some, after);
  e->llvm->PositionBuilderAtEnd(e->builder, some);
  emit_loop(e, var, begin, end, s->loop.condition, s->loop.body);
  e->llvm->BuildBr(e->builder, after);
  e->llvm->PositionBuilderAtEnd(e->builder, after);
}

static void emit_branch(hd_llvm_emitter *e, hd_stmt s) {
  LLVMValueRef condition = hd_llvm_emit_expr(e, s->branch.condition)->ref;
  bool has_otherwise = !hd_is_nothing(s->branch.otherwise);
  LLVMBasicBlockRef then = new_block(e, "then"), otherwise = has_otherwise ? new_block(e, "else") : NULL;
  LLVMBasicBlockRef after = new_block(e, "end.if");
  e->llvm->BuildCondBr(e->builder, condition, then, has_otherwise ? otherwise : after);
  for (int arm = 0; arm <= has_otherwise; arm++) {
    e->llvm->PositionBuilderAtEnd(e->builder, arm ? otherwise : then);
    emit_scoped(e, NULL, NULL, 0, arm ? s->branch.otherwise : s->branch.then);
    e->llvm->BuildBr(e->builder, after);
  }
  e->llvm->PositionBuilderAtEnd(e->builder, after);
}

// ---- The mode for denormals ----

static void set_mode(hd_llvm_emitter *e, bool flushes) {
  enum { X86_FLUSH_RESULTS = 0x8000, X86_FLUSH_OPERANDS = 0x40, AARCH64_FLUSH = 1 << 24 };
  e->flushes = flushes;
  if (e->is_aarch64) {
    LLVMValueRef mode = hd_llvm_integer(e, 64, flushes ? AARCH64_FLUSH : 0);
    hd_llvm_call(e, hd_llvm_intrinsic(e, "llvm.aarch64.set.fpcr", NULL, 0), &mode, 1);
    return;
  }
  int mode = HD_X86_FLOAT_STATE | (flushes ? X86_FLUSH_RESULTS | X86_FLUSH_OPERANDS : 0);
  LLVMValueRef *global = &e->modes[flushes];
  if (!*global)
    *global = hd_llvm_constant_global(e, flushes ? "flush" : "keep", hd_llvm_integer(e, 32, mode));
  hd_llvm_call(e, hd_llvm_intrinsic(e, "llvm.x86.sse.ldmxcsr", NULL, 0), global, 1);
}

// LLVM does not know that arithmetic depends on the mode, and reorders the two within a basic block. So the
// change gets a block of its own, behind a test that always holds and that LLVM cannot prove.
static void set_mode_in_order(hd_llvm_emitter *e, bool flushes) {
  LLVMBasicBlockRef change = new_block(e, "mode"), after = new_block(e, "end.mode");
  LLVMValueRef never = hd_llvm_integer(e, 64, -++e->mode_changes);
  e->llvm->BuildCondBr(e->builder, e->llvm->BuildICmp(e->builder, LLVMIntNE, e->end, never, ""), change,
                       after);
  e->llvm->PositionBuilderAtEnd(e->builder, change);
  set_mode(e, flushes);
  e->llvm->BuildBr(e->builder, after);
  e->llvm->PositionBuilderAtEnd(e->builder, after);
}

// ---- Statements ----

static void emit_block(hd_llvm_emitter *e, const hd_stmt *items, int count) {
  for (int i = 0; i < count;) {
    int run = e->flushes ? 0 : hd_flushing_run(e->cx, &e->products, items + i, count - i);
    if (run) set_mode_in_order(e, true);
    for (int end = i + (run ? run : 1); i < end; i++) emit_stmt(e, items[i]);
    if (run) set_mode_in_order(e, false);
  }
}

static void emit_stmt(hd_llvm_emitter *e, hd_stmt s) {
  begin_statement(e, s->kind == HD_STORE || s->kind == HD_PREFETCH ? s->store.lane : NULL);
  switch (s->kind) {
  case HD_BLOCK: emit_block(e, s->block.items, s->block.count); break;
  case HD_FOR: emit_for(e, s); break;
  case HD_LET: {
    const hd_llvm_value *value = hd_llvm_emit_expr(e, s->let.value);
    emit_scoped(e, s->let.var, value->ref, value->depth, s->let.body);
    break;
  }
  case HD_IF: emit_branch(e, s); break;
  case HD_ALLOCATE:
    hd_llvm_emit_allocation(e, s->allocate.buffer);
    emit_stmt(e, s->allocate.body);
    break;
  case HD_STORE: hd_llvm_emit_store(e, &s->store); break;
  case HD_PREFETCH: hd_llvm_emit_prefetch(e, &s->store); break;
  case HD_INSTRUCTION:
    begin_statement(e, s->instruction.lane);
    hd_llvm_emit_instruction(e, &s->instruction);
    break;
  case HD_BARRIER:
  case HD_COMMIT:
  case HD_WAIT: hd_raise(e->cx, HD_INTERNAL, "internal error: a GPU statement in a CPU kernel");
  }
}

// ---- Functions ----

// A function of `pointers` pointers, then begin, end and scratch.
static LLVMValueRef declare(hd_llvm_emitter *e, const char *name, int pointers) {
  LLVMTypeRef *types = HD_ARRAY(e->cx, LLVMTypeRef, pointers + 3);
  for (int i = 0; i < pointers + 3; i++) types[i] = hd_llvm_pointer_type(e);
  types[pointers] = types[pointers + 1] = hd_llvm_type(e, HD_INDEX, 0);
  LLVMTypeRef type =
      e->llvm->FunctionType(e->llvm->VoidTypeInContext(e->context), types, (unsigned)pointers + 3, false);
  LLVMValueRef function = e->llvm->AddFunction(e->module, name, type);
  hd_llvm_mark(e, function, LLVMAttributeFunctionIndex, "nounwind");
  // Without these, LLVM may split 512-bit vectors in two.
  static const char *const widths[] = {"min-legal-vector-width", "prefer-vector-width"};
  for (int i = 0; i < HD_COUNT(widths); i++)
    e->llvm->AddAttributeAtIndex(
        function, LLVMAttributeFunctionIndex,
        e->llvm->CreateStringAttribute(e->context, widths[i], (unsigned)strlen(widths[i]), "512", 3));
  return function;
}

static LLVMValueRef parameter(hd_llvm_emitter *e, int place, const char *name) {
  LLVMValueRef value = e->llvm->GetParam(e->function, (unsigned)place);
  e->llvm->SetValueName2(value, name, strlen(name));
  return value;
}

// The loop over tasks is a function of its own, because only parameters can say that they alias nothing.
static LLVMValueRef emit_tasks(hd_llvm_emitter *e, const hd_routine *routine, hd_stmt body,
                               const char *name) {
  int count = routine->arguments.count;
  e->function = declare(e, name, count);
  e->llvm->SetLinkage(e->function, LLVMInternalLinkage);
  for (int i = 0; i < count; i++) {
    const hd_array *buffer = routine->arguments.items[i];
    hd_map_put(e->cx, &e->addresses, buffer, parameter(e, i, buffer->name));
    hd_llvm_mark(e, e->function, (unsigned)i + 1, "noalias");
  }
  e->scratch = parameter(e, count + 2, "scratch");
  hd_llvm_mark(e, e->function, (unsigned)count + 3, "noalias");

  e->entry = new_block(e, "entry");
  e->llvm->PositionBuilderAtEnd(e->builder, e->entry);
  e->end = parameter(e, count + 1, "end");
  emit_loop(e, routine->task, parameter(e, count, "begin"), e->end, NULL, body);
  e->llvm->BuildRetVoid(e->builder);
  hd_llvm_emit_zeros(e);
  return e->function;
}

// An hd_cpu_kernel.
static void emit_entry(hd_llvm_emitter *e, const char *name, LLVMValueRef tasks, int count, bool flushes) {
  e->function = declare(e, name, 1);
  LLVMValueRef *args = HD_ARRAY(e->cx, LLVMValueRef, count + 3), arguments = parameter(e, 0, "arguments");
  args[count] = parameter(e, 1, "begin");
  args[count + 1] = parameter(e, 2, "end");
  args[count + 2] = parameter(e, 3, "scratch");
  LLVMBasicBlockRef entry = new_block(e, "entry"), run = new_block(e, "run"), done = new_block(e, "done");

  e->llvm->PositionBuilderAtEnd(e->builder, entry);
  e->llvm->BuildCondBr(
      e->builder, e->llvm->BuildICmp(e->builder, LLVMIntSLT, args[count], args[count + 1], ""), run, done);
  e->llvm->PositionBuilderAtEnd(e->builder, run);
  LLVMTypeRef pointer = hd_llvm_pointer_type(e);
  for (int i = 0; i < count; i++) {
    LLVMValueRef place = hd_llvm_integer(e, 64, i);
    args[i] = e->llvm->BuildLoad2(e->builder, pointer,
                                  e->llvm->BuildGEP2(e->builder, pointer, arguments, &place, 1, ""), "");
  }
  if (flushes) set_mode(e, true);
  hd_llvm_call(e, tasks, args, count + 3);
  if (flushes) set_mode(e, false);
  e->llvm->BuildBr(e->builder, done);
  e->llvm->PositionBuilderAtEnd(e->builder, done);
  e->llvm->BuildRetVoid(e->builder);
}

void hd_llvm_emit_routine(hd_llvm_emitter *e, const hd_routine *routine, const char *entry) {
  hd_stmt body = routine->body;
  bool flushes = e->flushes = routine->may_flush || hd_flushing_run(e->cx, &e->products, &body, 1);
  emit_entry(e, entry, emit_tasks(e, routine, body, hd_format(e->cx, "%s.tasks", entry)),
             routine->arguments.count, flushes);
}
