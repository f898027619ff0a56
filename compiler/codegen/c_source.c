// Statements and whole routines as C.
#include "compiler/codegen/c_source.h"

#include <inttypes.h>

#include "compiler/codegen/c_emitter.h"

enum { LEAST_FETCHED_BYTES = 16384 };
enum { UNROLLED_STORES = 64 }; // a loop body with so many has been unrolled by its schedule

static void emit_stmt(hd_c_emitter *e, hd_stmt s);

// ---- Names and scopes ----

static bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// "k.outer" becomes k_outer_, and then k_outer2_.
static const char *new_name(hd_c_emitter *e, const char *wanted) {
  char *stem = hd_format(e->cx, "%s%s", is_letter(wanted[0]) ? "" : "v", wanted);
  for (char *c = stem; *c; c++)
    if (!is_letter(*c) && (*c < '0' || *c > '9')) *c = '_';
  const char *name = hd_format(e->cx, "%s_", stem);
  for (int copy = 2; hd_map_get(&e->names, name); copy++) name = hd_format(e->cx, "%s%d_", stem, copy);
  hd_map_put(e->cx, &e->names, name, name);
  return name;
}

static hd_c_scope *new_scope(hd_c_emitter *e) {
  hd_c_scope *scope = HD_NEW(e->cx, hd_c_scope);
  *scope = (hd_c_scope){e->scope, true};
  return scope;
}

// Emits `body` in a scope of its own, in which `var`, if there is one, is called `name`.
static void emit_scoped(hd_c_emitter *e, hd_expr var, const char *name, int depth, hd_stmt body) {
  e->scope = new_scope(e);
  if (var) hd_c_bind(e, var, name, depth, e->scope);
  emit_stmt(e, body);
  e->scope->is_open = false;
  e->scope = e->scope->outer;
}

// Forgets all that was read from memory.
static void begin_statement(hd_c_emitter *e) {
  if (e->statement) e->statement->is_open = false;
  e->statement = new_scope(e);
  e->seen = e->repeated = (hd_map){0};
}

static hd_c_value emit_alone(hd_c_emitter *e, hd_expr x) {
  hd_c_count_use(e, x);
  return hd_c_emit_expr(e, x);
}

// ---- Loops ----

typedef struct {
  hd_expr var;
  int64_t stores;
  bool has_barrier, indexes_private;
} loop_survey;

static void survey_access(hd_context *cx, loop_survey *survey, const hd_array *buffer, hd_expr index) {
  survey->indexes_private |= buffer->space == HD_PRIVATE && hd_depends(cx, index, survey->var);
}

static void survey_stmt(hd_context *cx, hd_stmt s, void *state) {
  loop_survey *survey = state;
  survey->has_barrier |= s->kind == HD_BARRIER || hd_is_instruction(s, HD_MBARRIER_AWAIT);
  if (hd_is_instruction(s, HD_PRODUCT) && s->instruction.product->intrinsic->scope == HD_LANE) {
    hd_expr sum = s->instruction.operands.items[0].element;
    survey_access(cx, survey, sum->buffer, sum->args[0]);
  }
  if (s->kind != HD_STORE) return;
  survey->stores += s->store.lane ? s->store.lane->hi + 1 : 1;
  survey_access(cx, survey, s->store.buffer, s->store.index);
  hd_exprs loads = {0};
  hd_collect(cx, s->store.value, HD_LOAD, &loads);
  HD_EACH (load, loads) survey_access(cx, survey, (*load)->buffer, (*load)->args[0]);
}

// The driver's compiler does well to unroll a small loop, which overlaps its loads, and one that indexes a
// private array, which can then be registers. Unrolling a large body, or across a barrier, only costs compile
// time, registers and instruction cache.
static bool should_stay_rolled(hd_c_emitter *e, hd_stmt loop) {
  if (loop->loop.kind == HD_ROLLED) return true;
  loop_survey survey = {.var = loop->loop.var};
  hd_visit_stmts(e->cx, loop->loop.body, survey_stmt, &survey);
  return !survey.indexes_private && (survey.has_barrier || survey.stores >= UNROLLED_STORES);
}

static void emit_exit(hd_c_emitter *e, hd_expr var, const char *name, hd_expr condition) {
  e->scope = new_scope(e);
  hd_c_bind(e, var, name, e->depth, e->scope);
  begin_statement(e);
  hd_text_line(&e->code, "if (!(%s)) break;", emit_alone(e, condition).text);
  e->scope->is_open = false;
  e->scope = e->scope->outer;
}

static void emit_loop(hd_c_emitter *e, hd_stmt s) {
  HD_ASSERT(e->cx, s->loop.kind <= HD_ROLLED);
  hd_expr var = s->loop.var;
  const char *name = new_name(e, var->name);
  hd_c_value last = s->loop.end ? emit_alone(e, s->loop.end)
                                : (hd_c_value){hd_format(e->cx, "%" PRId64, var->hi + 1), .is_primary = true};
  const char *end = last.is_primary ? last.text : hd_format(e->cx, "(%s)", last.text);
  if (e->dialect->rolled && should_stay_rolled(e, s)) hd_text_line(&e->code, "%s", e->dialect->rolled);
  hd_text_line(&e->code, "for (%s %s = %" PRId64 "; %s < %s; %s++) {",
               var->hi == INT32_MAX ? e->dialect->i64 : hd_c_type_of(e, var), name, var->lo, name, end, name);
  e->code.indent++;
  e->depth++;
  if (s->loop.condition) emit_exit(e, var, name, s->loop.condition);
  emit_scoped(e, var, name, e->depth, s->loop.body);
  e->depth--;
  e->code.indent--;
  hd_text_line(&e->code, "}");
}

// ---- Other statements ----

// Gives the variable's name.
static hd_c_value emit_declaration(hd_c_emitter *e, hd_stmt let) {
  hd_c_value value = emit_alone(e, let->let.value);
  const char *name = new_name(e, let->let.var->name);
  hd_text_line(&e->code, "const %s %s = %s;", hd_c_type_of(e, let->let.var), name, value.text);
  return (hd_c_value){name, .depth = value.depth};
}

static void emit_let(hd_c_emitter *e, hd_stmt s) {
  hd_c_value name = emit_declaration(e, s);
  emit_scoped(e, s->let.var, name.text, name.depth, s->let.body);
}

static void emit_arm(hd_c_emitter *e, hd_stmt s) {
  e->code.indent++;
  emit_scoped(e, NULL, NULL, 0, s);
  e->code.indent--;
}

static void emit_branch(hd_c_emitter *e, hd_stmt s) {
  const char *condition = emit_alone(e, s->branch.condition).text;
  hd_text_line(&e->code, "if (%s) {", condition);
  emit_arm(e, s->branch.then);
  if (!hd_is_nothing(s->branch.otherwise)) {
    hd_text_line(&e->code, "} else {");
    emit_arm(e, s->branch.otherwise);
  }
  hd_text_line(&e->code, "}");
}

// Shared buffers of different types may lie at one offset, one after the other. A barrier stands between
// their lives, and no compiler moves an access across that, whatever it believes about aliasing.
static void emit_allocation(hd_c_emitter *e, const hd_array *buffer) {
  HD_ASSERT(e->cx, buffer->space != HD_GLOBAL);
  const char *name = new_name(e, buffer->name), *type = hd_c_stored_type(e, buffer->type);
  hd_map_put(e->cx, &e->arrays, buffer, name);
  if (buffer->space == HD_PRIVATE) {
    hd_text_line(&e->code, "%s %s[%" PRId64 "];", type, name, buffer->elements ? buffer->elements : 1);
    return;
  }
  const char *pointer = hd_c_pointer_type(e, buffer, type);
  hd_text_line(&e->code, "%sconst %s = (%s)(%s + %" PRId64 ");", pointer, name, pointer,
               buffer->space == HD_SCRATCH ? "scratch" : "shared_memory", buffer->offset);
}

static void emit_stmt(hd_c_emitter *e, hd_stmt s) {
  begin_statement(e);
  switch (s->kind) {
  case HD_BLOCK:
    for (int i = 0; i < s->block.count; i++) emit_stmt(e, s->block.items[i]);
    break;
  case HD_FOR: emit_loop(e, s); break;
  case HD_LET: emit_let(e, s); break;
  case HD_IF: emit_branch(e, s); break;
  case HD_ALLOCATE:
    emit_allocation(e, s->allocate.buffer);
    emit_stmt(e, s->allocate.body);
    break;
  case HD_STORE:
    if (!hd_c_emit_lanes(e, &s->store) && !hd_c_emit_wide_store(e, &s->store)) hd_c_emit_store(e, &s->store);
    break;
  case HD_PREFETCH: hd_c_emit_prefetch(e, &s->store); break;
  case HD_BARRIER: // a lone thread needs none, and PoCL's compiler can abort on it
    if (e->threads > 1)
      hd_text_line(&e->code, "%s", e->exchanges ? e->dialect->global_barrier : e->dialect->barrier);
    break;
  case HD_INSTRUCTION: hd_c_emit_instruction(e, &s->instruction); break;
  case HD_COMMIT:
  case HD_WAIT:
    HD_ASSERT(e->cx, hd_target_can(e->target, HD_HAS_ASYNC_COPY));
    hd_text_line(&e->code, "%s",
                 HD_C_FILL(e, s->kind == HD_WAIT ? e->dialect->wait : e->dialect->commit,
                           hd_format(e->cx, "%d", s->pending)));
    break;
  }
}

// ---- The kernel ----

// runtime/cuda_graph.c lets such kernels start while those before them run.
static bool starts_early(const hd_c_emitter *e) {
  return hd_target_can(e->target, HD_HAS_EARLY_LAUNCH);
}

// The time until the earlier kernels end goes to bringing this one's weights into the cache. Every thread
// waits, so that no kernel can end before those that it depends on.
static void emit_early_start(hd_c_emitter *e, const hd_routine *routine) {
  int64_t blocks = routine->tasks < e->target->units ? routine->tasks : e->target->units;
  if (routine->overlaps) hd_text_line(&e->code, "%s", e->dialect->start_later);
  HD_EACH (each, routine->arguments) {
    if (hd_streams_weights_alone(routine)) break; // a second fetch of the same bytes would slow its ring
    int64_t bytes = (*each)->elements * (int64_t)hd_dtype_size((*each)->type) / 16 * 16;
    if (!(*each)->is_constant || bytes < LEAST_FETCHED_BYTES || bytes > e->target->l2_bytes / 4) continue;
    e->uses[HD_C_EARLY_FETCH] = true;
    hd_text_line(&e->code, "%s",
                 HD_C_FILL(e, e->dialect->early_fetch, hd_map_get(&e->arrays, *each),
                           hd_format(e->cx, "%" PRId64, bytes), hd_format(e->cx, "%" PRId64, blocks)));
  }
  if (!routine->awaits_earlier) hd_text_line(&e->code, "%s", e->dialect->await_earlier);
}

static void emit_signature(hd_c_emitter *e, const hd_routine *routine, const char *entry) {
  int count = routine->arguments.count;
  bool has_scratch = e->target->api == HD_CPU;
  const char *threads = hd_format(e->cx, "%" PRId64, routine->threads);
  if (routine->resident) threads = hd_format(e->cx, "%s, %d", threads, routine->resident);
  hd_text_line(&e->code, "%s(%s", HD_C_FILL(e, e->dialect->kernel, entry, threads),
               count || has_scratch ? "" : ") {");
  e->code.indent++;
  hd_text pointers = {.cx = e->cx, .indent = e->code.indent};
  for (int i = 0; i < count; i++) {
    const hd_array *buffer = routine->arguments.items[i];
    const char *name = new_name(e, buffer->name),
               *type = hd_c_pointer_type(e, buffer, hd_c_stored_type(e, buffer->type));
    hd_map_put(e->cx, &e->arrays, buffer, name);
    bool may_be_in_use = (starts_early(e) || e->exchanges) && !buffer->is_constant;
    int base = routine->bases ? (int)routine->bases[i] : i;
    const char *parameter = buffer->is_by_value ? "const int $1"
                            : base < i          ? e->dialect->offset_parameter
                            : may_be_in_use     ? e->dialect->early_parameter
                                                : e->dialect->parameter;
    hd_text_line(&e->code, "  %s%s", HD_C_FILL(e, parameter, type, name),
                 i + 1 < count || has_scratch || routine->maps.count ? "," : ") {");
    if (e->dialect->argument)
      hd_text_line(&pointers, "%s",
                   HD_C_FILL(e, e->dialect->argument, type, name,
                             hd_map_get(&e->arrays, routine->arguments.items[base])));
  }
  for (int i = 0; i < routine->maps.count; i++) {
    e->uses[HD_C_MAP] = true;
    hd_text_line(&e->code, "  const __grid_constant__ hd_map map%d%s", i,
                 i + 1 < routine->maps.count ? "," : ") {");
  }
  if (has_scratch) hd_text_line(&e->code, "  uchar *restrict scratch) {");
  hd_text_add(&e->code, "%s", hd_text_string(&pointers));
}

static void emit_position(hd_c_emitter *e, hd_expr var, const char *built_in) {
  if (!var || var->lo == var->hi) return;
  const char *name = new_name(e, var->name);
  hd_text_line(&e->code, "const %s %s = %s;", hd_c_type_of(e, var), name, built_in);
  hd_c_bind(e, var, name, 0, e->scope);
}

// Emits the reads of the sizes that the host has written, which need not wait for earlier kernels. Gives the
// rest of `body`.
static hd_stmt emit_known_sizes(hd_c_emitter *e, hd_stmt body) {
  for (; hd_reads_known_size(e->cx, body); body = body->let.body) {
    begin_statement(e);
    hd_c_bind(e, body->let.var, emit_declaration(e, body).text, 0, e->scope);
  }
  return body;
}

static void emit_kernel(hd_c_emitter *e, const hd_routine *routine, const char *entry) {
  emit_signature(e, routine, entry);
  if (routine->shared_bytes)
    hd_text_line(
        &e->code, "%s",
        HD_C_FILL(e, e->dialect->shared_memory, hd_format(e->cx, "%" PRId64, routine->shared_bytes)));
  // The assembler would read it from a slow register at each use, but cannot see through a shuffle.
  if ((e->has_shared_base = routine->maps.count > 0))
    hd_text_line(
        &e->code,
        "const uint shared_base = __shfl_sync(~0u, (uint)__cvta_generic_to_shared(shared_memory), 0);");
  e->scope = new_scope(e);
  hd_stmt body = emit_known_sizes(e, routine->body);
  if (starts_early(e)) emit_early_start(e, routine);
  emit_position(e, routine->task, e->dialect->task);
  emit_position(e, routine->thread, e->dialect->thread);
  emit_stmt(e, body);
  e->code.indent--;
  hd_text_line(&e->code, "}");
}

const char *hd_emit_c_source(hd_context *cx, const hd_target *target, const hd_routine *routine,
                             const char *entry) {
  static const hd_c_dialect *const dialects[] = {
      [HD_CPU] = &hd_portable_dialect, [HD_CUDA] = &hd_cuda_dialect, [HD_OPENCL] = &hd_opencl_dialect};
  const hd_c_dialect *dialect = dialects[target->api];
  hd_c_emitter e = {.cx = cx,
                    .target = target,
                    .dialect = dialect,
                    .threads = routine->threads,
                    .maps = routine->maps.items,
                    .code = {.cx = cx},
                    .names = {.by_text = true}};
  HD_EACH (argument, routine->arguments) e.exchanges |= (*argument)->is_exchanged;
  emit_kernel(&e, routine, entry);
  if (e.uses[HD_C_F64] && target->api == HD_OPENCL && !target->has_f64)
    hd_raise(cx, HD_UNSUPPORTED, "this OpenCL device cannot compute in f64");

  hd_text source = {.cx = cx};
  hd_text_add(&source, "%s", dialect->prelude);
  for (int i = 0; i < HD_C_FEATURE_COUNT; i++)
    if (e.uses[i] && dialect->features[i]) hd_text_add(&source, "%s", dialect->features[i]);
  hd_text_add(&source, "%s", hd_text_string(&e.code));
  return hd_text_string(&source);
}
