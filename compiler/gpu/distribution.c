#include "compiler/gpu/distribution.h"

#include "compiler/lower/tuples.h"
#include "runtime/capabilities.h"

enum { MAX_REGISTERS = 256 };

// Where an element is.
typedef struct {
  hd_expr thread, index;
  hd_expr is_in_range; // `index` is one of the thread's registers
} owner;

static owner owner_of(hd_context *cx, const hd_loop_values *extents, hd_loops coordinates,
                      const hd_expr *positions) {
  hd_loop_values known = hd_without_values(extents);
  for (int i = 0; i < coordinates.count; i++) hd_set_value(cx, &known, coordinates.items[i], positions[i]);
  hd_derive_values(cx, &known);
  owner o = {hd_index(cx, 0), hd_index(cx, 0), hd_bool(cx, true)};
  HD_EACH (loop, known.stage->nest) {
    hd_expr at = hd_value_of(&known, *loop), *sum = (*loop)->kind == HD_GPU_THREAD ? &o.thread : &o.index;
    *sum = hd_add(cx, hd_times(cx, *sum, hd_extent_of(&known, *loop)), at);
    if (sum == &o.index)
      o.is_in_range = hd_and(cx, o.is_in_range, hd_within(cx, at, hd_extent_of(&known, *loop)));
  }
  return o;
}

static owner owner_for(hd_context *cx, const hd_frame *frame, hd_expr call) {
  const hd_storage *storage = &frame->storage;
  return owner_of(cx, &frame->local, storage->coordinates, hd_storage_positions(cx, storage, call->args));
}

static int64_t registers_of(const hd_frame *frame) {
  int64_t count = 1;
  for (int depth = 0; depth < frame->stage->nest.count && count <= MAX_REGISTERS; depth++)
    if (frame->stage->nest.items[depth]->kind != HD_GPU_THREAD) count *= frame->vars[depth]->hi + 1;
  return count;
}

// ---- Readers ----

// The thread that runs a frame's statements.
typedef struct {
  hd_exprs vars;
  hd_expr number;
  int64_t count; // 0 unless the loops around the statements settle it
  bool is_vectorized;
} runner;

static runner runner_of(hd_context *cx, const hd_frame *frame) {
  runner r = {.number = hd_index(cx, 0)};
  const hd_stage *host = NULL;
  for (int depth = -frame->path.count; depth < frame->stage->nest.count; depth++) {
    hd_enclosure around = depth < 0 ? frame->path.items[frame->path.count + depth]
                                    : (hd_enclosure){frame->stage->nest.items[depth], frame->vars[depth]};
    r.is_vectorized |= around.loop->kind == HD_VECTORIZED;
    if (around.loop->kind != HD_GPU_THREAD && around.loop->kind != HD_COOPERATIVE) continue;
    if (around.loop->stage != host) r = (runner){.number = hd_index(cx, 0), 1, r.is_vectorized};
    host = around.loop->stage;
    HD_PUSH(cx, r.vars, around.var);
    r.number = hd_add(cx, hd_times(cx, r.number, around.var->hi + 1), around.var);
    r.count *= around.var->hi + 1;
  }
  int loops = 0;
  for (int depth = 0; host && depth < host->nest.count; depth++)
    loops += host->nest.items[depth]->kind == HD_GPU_THREAD;
  if (loops != r.vars.count) r.count = 0;
  return r;
}

// Whether `holder` is thread `place` among the `count` neighbours that the runner is one of.
static bool is_neighbour(hd_context *cx, hd_expr holder, const runner *r, int64_t count, hd_expr place) {
  hd_expr first = hd_times(cx, hd_quotient(cx, r->number, count), count);
  return hd_is_zero(hd_sub(cx, holder, hd_add(cx, first, place)));
}

// By the intrinsic's map, neighbouring threads have successive runs of the steps.
static bool is_first_factor(hd_context *cx, owner o, const runner *r, const hd_frame *reader, int depth) {
  const hd_intrinsic *intrinsic = reader->stage->nest.items[depth]->intrinsic;
  hd_expr step = reader->vars[depth];
  if ((step->hi + 1) % intrinsic->depth) return false;
  int64_t members = intrinsic->a.thread[0].extent, run = intrinsic->a.thread[0].stride;
  hd_expr parts[] = {hd_var(cx, "block", (step->hi + 1) / (members * run)), hd_var(cx, "member", members),
                     hd_var(cx, "element", run)};
  hd_expr value = hd_sum(cx, parts, (int64_t[]){members * run, run, 1}, 3, 0);
  return is_neighbour(cx, hd_substitute(cx, o.thread, &step, &value, 1), r, members, parts[1]) &&
         !hd_depends(cx, hd_substitute(cx, o.index, &step, &value, 1), parts[1]);
}

static bool combines_neighbours(hd_context *cx, owner o, const runner *r, const hd_frame *reader,
                                hd_expr call) {
  int last = reader->stage->nest.count - 1;
  HD_EACH (inner, reader->inside)
    if ((*inner)->stage->compute_at == reader->stage->nest.items[last]) return false;
  for (int member = 0; member < hd_member_count(call->func); member++)
    if (hd_dtype_size(hd_member_type(call->func, member)) != 4) return false;
  if (reader->definition.kind != HD_FUNC_REDUCE || reader->definition.body != call ||
      reader->first_step != last || reader->stage->nest.items[last]->kind > HD_UNROLLED ||
      !hd_is_true(reader->step_guard) || r->is_vectorized || r->count % HD_WARP)
    return false;
  hd_expr step = reader->vars[last];
  return step->hi > 0 && HD_WARP % (step->hi + 1) == 0 && !hd_depends(cx, o.index, step) &&
         is_neighbour(cx, o.thread, r, step->hi + 1, step);
}

bool hd_registers_serve(hd_context *cx, const hd_target *target, const hd_frame *frame,
                        const hd_frame *reader, hd_expr call) {
  const hd_stage *stage = frame->stage;
  runner r = runner_of(cx, reader);
  if (stage->func->kind != HD_FUNC_PURE || frame->excess || stage->store_at || stage->pipeline_depth ||
      r.count != frame->threads || registers_of(frame) > MAX_REGISTERS || !registers_of(frame))
    return false;
  owner o = owner_for(cx, frame, call);
  HD_EACH (var, r.vars)
    if (hd_depends(cx, o.index, *var)) return false;
  for (int depth = 0; depth < reader->stage->nest.count; depth++) {
    const hd_intrinsic *intrinsic = reader->stage->nest.items[depth]->intrinsic;
    if (intrinsic && intrinsic->scope != HD_LANE) return is_first_factor(cx, o, &r, reader, depth);
  }
  int64_t copies = stage->copies ? hd_extent_of(&frame->local, stage->copies) : 1;
  return is_neighbour(cx, o.thread, &r, copies, hd_index(cx, 0)) ||
         (hd_target_can(target, HD_HAS_SHUFFLES) && combines_neighbours(cx, o, &r, reader, call));
}

// ---- Storage ----

// The elements past the region's end have registers too, so no store needs a guard.
void hd_distribute(hd_frame *frame) {
  hd_array *array = frame->storage.array;
  *array = (hd_array){array->name, array->type, HD_PRIVATE, registers_of(frame), .alignment = 16};
  frame->storage.stored = frame->local;
  frame->storage.register_index = hd_register_index;
  array->is_distributed = true;
}

hd_expr hd_register_index(hd_context *cx, const hd_storage *storage, const hd_expr *positions,
                          hd_expr *out_inside) {
  owner o = owner_of(cx, &storage->stored, storage->coordinates, positions);
  *out_inside = o.is_in_range;
  return o.index;
}

// ---- Shuffles ----

// One for each member of the func.
static hd_expr new_registers(hd_context *cx, const hd_func *func, const char *name) {
  hd_expr *registers = HD_ARRAY(cx, hd_expr, hd_member_count(func));
  for (int member = 0; member < hd_member_count(func); member++) {
    hd_array array = {name, hd_member_type(func, member), HD_PRIVATE, 1, .alignment = 4};
    registers[member] = hd_load(cx, HD_COPY(cx, hd_array, &array, 1), hd_index(cx, 0), hd_bool(cx, true));
  }
  return hd_from_members(cx, func, registers);
}

// Pairs swap and combine their values, then pairs of pairs, and so on. All of them end with the same bits.
hd_stmt hd_combine_threads(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth) {
  const hd_func *func = &frame->definition;
  if (func->kind != HD_FUNC_REDUCE || func->body->kind != HD_CALL || depth != frame->first_step) return NULL;
  const hd_stage *stage = hd_map_get(&nester->kernel->stage_of, func->body->func);
  const hd_frame *source = stage ? hd_map_get(nester->frames, stage) : NULL;
  if (!source || !source->storage.array || !source->storage.array->is_distributed ||
      !hd_depends(cx, owner_for(cx, source, func->body).thread, frame->vars[depth]))
    return NULL;
  owner o = owner_for(cx, source, func->body);
  int count = hd_member_count(func);
  hd_expr ours = new_registers(cx, func, "ours");
  hd_expr theirs = new_registers(cx, func, "theirs");
  hd_stmt all = hd_nothing();
  for (int member = 0; member < count; member++) {
    hd_expr own = hd_load(cx, hd_member_array(&source->storage, member), o.index, o.is_in_range);
    all = hd_then(cx, all, hd_assign(cx, hd_member_of(cx, func, ours, member), own));
  }
  for (int distance = 1; distance <= frame->vars[depth]->hi; distance *= 2) {
    for (int member = 0; member < count; member++) {
      hd_expr to = hd_member_of(cx, func, theirs, member), from = hd_member_of(cx, func, ours, member);
      hd_instruction_operand operands[] = {{HD_WRITES, .element = to}, {HD_READS, .element = from}};
      all = hd_then(cx, all, hd_instruction_of(cx, HD_SHUFFLE_XOR, distance, operands, 2));
    }
    all = hd_then(cx, all, hd_assign_members(cx, func, ours, hd_combine(cx, func, ours, theirs)));
  }
  all = hd_then(cx, all, hd_store_own_element(cx, nester, frame, ours));
  for (int member = 0; member < count; member++) {
    all = hd_allocate(cx, hd_member_of(cx, func, theirs, member)->buffer, all);
    all = hd_allocate(cx, hd_member_of(cx, func, ours, member)->buffer, all);
  }
  return all;
}
