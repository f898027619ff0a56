// Places each stage, consumers first: what they read of it inside its loop is its region.
//
// The memory space decides which loops count as inside. A private stage covers what one thread reads. A
// shared stage covers what the whole block reads, even when it is placed within thread loops.
#include "compiler/lower/frame.h"

#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"
#include "compiler/lower/exits.h"
#include "compiler/lower/hooks.h"
#include "compiler/lower/tuples.h"
#include "compiler/schedule/misfits.h"
#include "compiler/schedule/place.h"

enum { MAX_PRIVATE_BYTES = 1 << 16, MAX_LANES = 256, SWIZZLE_PERIOD = 1024 };

// One read of a stage, inside the first `depth` loops of the reader's own nest.
typedef struct {
  const hd_frame *reader;
  hd_expr call;
  int depth;
} reading;

typedef HD_VECTOR(reading) readings;

typedef struct {
  hd_kernel *kernel;
  const hd_lowering_hooks *hooks;
  hd_map frames;   // by stage
  hd_map readings; // by func
} placer;

static bool is_threaded(const hd_loop *loop) {
  return loop->kind == HD_GPU_THREAD || loop->kind == HD_COOPERATIVE;
}

static const hd_loop *threaded_loop(const hd_stage *stage) {
  HD_EACH (loop, stage->nest)
    if (is_threaded(*loop)) return *loop;
  return NULL;
}

static int depth_in_path(const hd_frame *frame, const hd_loop *loop) {
  for (int depth = 0; depth < frame->path.count; depth++)
    if (frame->path.items[depth].loop == loop) return depth;
  return -1;
}

// ---- Position ----

static void enter_parent(hd_context *cx, const placer *p, hd_frame *frame) {
  const hd_stage *stage = frame->stage, *host = stage->compute_at->stage;
  hd_frame *parent = hd_map_get(&p->frames, host);
  if (!parent || !parent->vars)
    hd_raise_at(cx, stage->where,
                "%s cannot be computed inside %s, which does not read it when the plan runs", stage->path,
                host->path);
  frame->root = parent->root;
  HD_EACH (outer, parent->path) HD_PUSH(cx, frame->path, *outer);
  for (int depth = 0, last = hd_loop_depth(cx, stage->compute_at, stage->where); depth <= last; depth++)
    HD_PUSH(cx, frame->path, (hd_enclosure){host->nest.items[depth], parent->vars[depth]});
  HD_PUSH(cx, parent->inside, frame);
}

// The number of loops around the stage's storage.
static int storage_depth(hd_context *cx, const placer *p, hd_frame *frame) {
  const hd_stage *stage = frame->stage;
  if (!stage->store_at) return frame->path.count;
  hd_loop_depth(cx, stage->store_at, stage->where);
  int depth = depth_in_path(frame, stage->store_at) + 1;
  if (!depth)
    hd_raise_at(cx, stage->where,
                "%s is stored at loop '%s', which is not around the place where it is computed", stage->path,
                stage->store_at->name);
  for (int i = depth; i < frame->path.count; i++)
    if (frame->path.items[i].loop->kind > HD_UNROLLED)
      hd_raise_at(cx, stage->where,
                  "loop '%s' lies between the storage of %s and its computation, so it must be serial",
                  frame->path.items[i].loop->name, stage->path);
  hd_frame *host = hd_map_get(&p->frames, stage->store_at->stage);
  if (host->stage != stage->compute_at->stage) HD_PUSH(cx, host->inside, frame);
  return depth;
}

static void check_readers(hd_context *cx, const hd_stage *stage, const readings *reads) {
  const hd_loop *loop = stage->compute_at;
  HD_EACH (read, *reads) {
    bool is_inside = read->reader->stage == loop->stage ? hd_loop_depth(cx, loop, stage->where) < read->depth
                                                        : depth_in_path(read->reader, loop) >= 0;
    if (!is_inside)
      hd_raise_at(cx, stage->where, "%s is computed at loop '%s' of %s, but %s reads it outside that loop",
                  stage->path, loop->name, loop->stage->path, read->reader->stage->path);
  }
}

// ---- Region ----

// Readers that all take the same run get just that, even if it is too long, so that their threads line up.
static hd_footprint common_footprint(hd_context *cx, const hd_expr *indices, int count, const hd_map *fixed,
                                     int64_t whole) {
  hd_footprint first = hd_footprint_of(cx, indices, 1, fixed, whole);
  for (int i = 1; i < count; i++) {
    hd_footprint other = hd_footprint_of(cx, indices + i, 1, fixed, whole);
    if (other.base != first.base || other.extent != first.extent || other.is_whole ||
        !hd_footprint_is_dense(&other) || !hd_footprint_is_dense(&first))
      return hd_footprint_of(cx, indices, count, fixed, whole);
  }
  return first;
}

// What the readers touch while the first `depth` loops around the stage stand still.
static hd_footprint *region_at(hd_context *cx, const hd_frame *frame, const readings *reads, int depth,
                               bool is_shared) {
  const hd_storage *storage = &frame->storage;
  hd_map fixed = {0};
  for (int i = 0; i < depth; i++)
    if (!(is_shared && is_threaded(frame->path.items[i].loop)))
      hd_map_put(cx, &fixed, frame->path.items[i].var, frame);
  int rank = storage->coordinates.count, count = reads->count;
  hd_expr *indices = HD_ARRAY(cx, hd_expr, rank * count);
  for (int r = 0; r < count; r++) {
    const hd_expr *values = hd_coordinates_at(cx, storage, reads->items[r].call->args);
    for (int i = 0; i < rank; i++) indices[i * count + r] = values[i];
  }
  hd_footprint *footprints = HD_ARRAY(cx, hd_footprint, rank);
  for (int i = 0; i < rank; i++) {
    const hd_loop *coordinate = storage->coordinates.items[i];
    int64_t whole = hd_extent_of(&storage->whole, coordinate);
    bool is_bound = !coordinate->origin && !hd_axis_is_free(frame->stage->func, coordinate->axis);
    footprints[i] = is_bound ? hd_whole_footprint(cx, whole)
                    : count  ? (frame->stage->is_distributed ? common_footprint : hd_footprint_of)(
                                  cx, indices + (ptrdiff_t)i * count, count, &fixed, whole)
                            : hd_whole_footprint(cx, 0);
  }
  return footprints;
}

static void create_vars(hd_context *cx, hd_frame *frame, hd_loops coordinates, const hd_footprint *region) {
  const hd_stage *stage = frame->stage;
  frame->local = (hd_loop_values){.stage = stage};
  for (int i = 0; i < coordinates.count; i++)
    hd_set_extent(cx, &frame->local, coordinates.items[i],
                  frame->root == frame ? hd_axis_size(cx, &stage->func->axes, i) : region[i].extent);
  HD_EACH (root, stage->roots)
    if ((*root)->is_step)
      hd_set_extent(cx, &frame->local, *root, hd_axis_size(cx, &stage->func->steps, (*root)->axis));
  hd_derive_extents(cx, &frame->local);

  frame->vars = HD_ARRAY(cx, hd_expr, stage->nest.count);
  frame->first_step = stage->nest.count;
  frame->threads = 1;
  for (int depth = 0; depth < stage->nest.count; depth++) {
    const hd_loop *loop = stage->nest.items[depth];
    int64_t extent = hd_extent_of(&frame->local, loop);
    frame->vars[depth] = hd_var(cx, loop->name, extent);
    if (loop->is_step && depth < frame->first_step) frame->first_step = depth;
    if (loop->kind == HD_GPU_THREAD && __builtin_mul_overflow(frame->threads, extent, &frame->threads))
      frame->threads = INT64_MAX;
    if (loop->kind == HD_COOPERATIVE) frame->excess = hd_var(cx, "excess", 2);
  }
}

static hd_expr recover(hd_context *cx, hd_frame *frame, bool steps) {
  hd_expr guard = hd_bool(cx, true);
  for (int depth = 0; depth < frame->stage->nest.count; depth++) {
    const hd_loop *loop = frame->stage->nest.items[depth];
    if (loop->is_step != steps) continue;
    hd_set_value(cx, &frame->local, loop, frame->vars[depth]);
    int64_t size = hd_size_of_loop(&frame->local, loop);
    if (hd_is_live(cx, size) && !(loop->origin && loop->origin->factor)) // a split has its own test
      guard = hd_and(cx, guard, hd_below(cx, frame->vars[depth], size));
  }
  return hd_and(cx, guard, hd_recover_values(cx, &frame->local));
}

// Expresses the stage's axes, guards and definition in its loop variables. Returns its positions in `region`.
static hd_expr *bind_definition(hd_context *cx, hd_frame *frame, hd_loops coordinates,
                                const hd_footprint *region) {
  const hd_stage *stage = frame->stage;
  const hd_func *func = stage->func;
  frame->guard = recover(cx, frame, false);
  frame->step_guard = recover(cx, frame, true);

  hd_loop_values whole = hd_whole_extents(cx, stage);
  hd_expr *positions = HD_ARRAY(cx, hd_expr, coordinates.count);
  frame->is_live = frame->root == frame ? frame->guard : hd_bool(cx, true);
  for (int i = 0; i < coordinates.count; i++) {
    const hd_loop *coordinate = coordinates.items[i];
    positions[i] = hd_value_of(&frame->local, coordinate);
    if (!positions[i]) positions[i] = hd_var(cx, coordinate->name, region[i].extent); // a bound axis
    hd_set_value(cx, &whole, coordinate, hd_footprint_index(cx, &region[i], positions[i]));
    int64_t size = hd_size_of_loop(&whole, coordinate);
    if (frame->root != frame && hd_is_live(cx, size))
      frame->is_live = hd_and(cx, frame->is_live, hd_below(cx, hd_value_of(&whole, coordinate), size));
  }
  hd_recover_values(cx, &whole);

  int count = stage->roots.count;
  hd_expr *vars = HD_ARRAY(cx, hd_expr, count);
  frame->axes = HD_ARRAY(cx, hd_expr, count);
  for (int i = 0; i < count; i++) {
    const hd_loop *root = stage->roots.items[i];
    vars[i] = (root->is_step ? func->steps : func->axes).vars[root->axis];
    frame->axes[i] = hd_value_of(root->is_step ? &frame->local : &whole, root);
  }
  hd_func *bound = &frame->definition;
  *bound = *func;
  bound->assignments.items = HD_COPY(cx, hd_assignment, func->assignments.items, func->assignments.count);
  HD_EACH (assignment, bound->assignments)
    assignment->at = HD_COPY(cx, hd_expr, assignment->at, func->axes.count);
  hd_rewriter substitution = hd_substitution(cx, vars, frame->axes, count);
  hd_rewrite_func(cx, &substitution, bound);
  return positions;
}

static void record_reads(hd_context *cx, placer *p, const hd_frame *frame, hd_exprs calls, int depth) {
  HD_EACH (call, calls) {
    readings *reads = hd_map_get(&p->readings, (*call)->func);
    if (!reads) {
      reads = HD_NEW(cx, readings);
      hd_map_put(cx, &p->readings, (*call)->func, reads);
    }
    HD_PUSH(cx, *reads, (reading){frame, *call, depth});
  }
}

// ---- Sliding windows ----

static bool slides_within_another(const placer *p, const hd_frame *frame) {
  HD_EACH (outer, frame->path)
    if (!hd_is_true(((const hd_frame *)hd_map_get(&p->frames, outer->loop->stage))->is_new)) return true;
  return false;
}

// When one loop lies between a stage's storage and its computation, and moves its region along one
// coordinate, every iteration but the first computes only the part that the one before did not.
static hd_expr newness(hd_context *cx, const hd_frame *frame, int stored_depth, const hd_footprint *region,
                       const hd_expr *positions) {
  hd_expr always = hd_bool(cx, true), time = NULL, is_new = always, rest;
  for (int depth = stored_depth; depth < frame->path.count; depth++) {
    if (frame->path.items[depth].var->hi == 0) continue;
    if (time) return always;
    time = frame->path.items[depth].var;
  }
  for (int i = 0; time && i < frame->storage.coordinates.count; i++) {
    int64_t step;
    if (!hd_depends(cx, region[i].base, time)) continue;
    if (is_new != always || !hd_footprint_is_dense(&region[i]) ||
        !hd_split_stride(cx, region[i].base, time, &step, &rest) || step < 0 || step >= region[i].extent)
      return always;
    is_new = hd_binary(cx, HD_OR, hd_below(cx, time, 1),
                       hd_binary(cx, HD_LE, hd_index(cx, region[i].extent - step), positions[i]));
  }
  return is_new;
}

static void check_folds(hd_context *cx, const hd_frame *frame, const hd_footprint *region) {
  const hd_storage *storage = &frame->storage;
  HD_EACH (option, frame->stage->storage_options) {
    int i = 0;
    while (i < storage->coordinates.count && storage->coordinates.items[i] != option->loop) i++;
    if (!option->fold) continue;
    if (i == storage->coordinates.count || !hd_footprint_is_dense(&region[i]) ||
        !hd_footprint_is_dense(&storage->footprints[i]))
      hd_raise_at(cx, option->where, "fold_storage needs an axis of %s along which its region has no gaps",
                  frame->stage->path);
    if (region[i].extent > option->fold)
      hd_raise_at(cx, option->where, "%lld values of '%s' are in use at once, and do not fit a fold of %lld",
                  (long long)region[i].extent, option->loop->name, (long long)option->fold);
  }
}

// ---- Checks ----

static void check_loops(hd_context *cx, const hd_frame *frame) {
  const hd_stage *stage = frame->stage;
  const hd_loop *vector = NULL, *serial = NULL;
  HD_EACH (outer, frame->path)
    if (outer->loop->kind == HD_VECTORIZED) vector = outer->loop;
  if (vector && frame->storage.array->space == HD_SHARED)
    hd_raise_at(cx, stage->where, "%s is shared, and cannot be inside the vectorized loop '%s'", stage->path,
                vector->name);
  for (int depth = 0; depth < stage->nest.count; depth++) {
    const hd_loop *loop = stage->nest.items[depth];
    bool is_task = loop->kind == HD_PARALLEL || loop->kind == HD_GPU_BLOCK;
    if (is_task && frame->root != frame)
      hd_raise_at(cx, loop->where, "only a stage at the root can have parallel or block loops, and %s is not",
                  stage->path);
    if (is_task && serial)
      hd_raise_at(cx, loop->where, "parallel and block loops must be outermost, and '%s' is outside '%s'; %s",
                  serial->name, loop->name, hd_list_loops(cx, stage));
    if (loop->kind == HD_VECTORIZED && vector)
      hd_raise_at(cx, loop->where, "loop '%s' of %s is inside '%s' of %s, which is vectorized too",
                  loop->name, stage->path, vector->name, vector->stage->path);
    if (loop->kind == HD_VECTORIZED && frame->vars[depth]->hi >= MAX_LANES)
      hd_raise_at(cx, loop->where,
                  "loop '%s' has %lld iterations, and a vector has at most %d; give vectorize a factor",
                  loop->name, (long long)frame->vars[depth]->hi + 1, MAX_LANES);
    if (loop->is_partitioned && (is_threaded(loop) || loop->kind == HD_VECTORIZED))
      hd_raise_at(cx, loop->where, "loop '%s' is spread over threads or lanes, and cannot be partitioned",
                  loop->name);
    if (!is_task) serial = loop;
    if (loop->kind == HD_VECTORIZED) vector = loop;
  }
}

static void check_step_order(hd_context *cx, const hd_frame *frame) {
  const hd_func *func = frame->stage->func;
  hd_expr time = hd_ravel(cx, frame->axes + func->axes.count, func->steps.extents, func->steps.count);
  int64_t outer = INT64_MAX, stride;
  for (int depth = 0; depth < frame->stage->nest.count; depth++) {
    if (!frame->stage->nest.items[depth]->is_step || !hd_depends(cx, time, frame->vars[depth])) continue;
    if (!hd_split_stride(cx, time, frame->vars[depth], &stride, &time) || stride > outer)
      hd_raise_at(cx, frame->stage->where, "the steps of %s are ordered, and its schedule reorders them",
                  frame->stage->path);
    outer = stride;
  }
}

// ---- Frames ----

static int swizzle_width(hd_context *cx, const hd_frame *frame, bool is_shared) {
  const hd_storage *storage = &frame->storage;
  int64_t row = storage->dimensions.count ? storage->dimensions.items[storage->dimensions.count - 1].room : 1;
  row *= (int64_t)hd_dtype_size(frame->stage->func->type);
  if (!is_shared || (row != 32 && row != 64 && row % 128))
    hd_raise_at(cx, frame->stage->where,
                "swizzle needs a shared stage whose rows have 32, 64 or a multiple of 128 bytes, and those "
                "of %s have %lld",
                frame->stage->path, (long long)row);
  return row < 128 ? (int)row : 128;
}

int64_t hd_times_computed(const hd_frame *frame) {
  int64_t times = 1;
  HD_EACH (outer, frame->path)
    if (outer->loop->kind <= HD_UNROLLED && __builtin_mul_overflow(times, outer->var->hi + 1, &times))
      return INT64_MAX;
  return times;
}

static hd_expr rounded_to_tf32(hd_context *cx, hd_expr value) {
  enum { LAST_KEPT_BIT = 0x2000 };
  hd_expr bits = hd_add(cx, hd_bitcast(cx, HD_I32, value), hd_integer(cx, HD_I32, LAST_KEPT_BIT / 2));
  bits = hd_binary(cx, HD_BIT_AND, bits, hd_integer(cx, HD_I32, -LAST_KEPT_BIT));
  return hd_select(cx, hd_binary(cx, HD_EQ, value, value), hd_bitcast(cx, HD_F32, bits), value);
}

hd_space hd_thread_space(const hd_target *target, int64_t bytes) {
  enum { STACK_BYTES = 4096 };
  return target->api == HD_CPU && bytes > STACK_BYTES ? HD_SCRATCH : HD_PRIVATE;
}

static void allocate(hd_context *cx, const placer *p, hd_frame *frame, bool is_shared) {
  const hd_target *target = p->kernel->target;
  const hd_stage *stage = frame->stage;
  hd_storage *storage = &frame->storage;
  int64_t size = (int64_t)hd_dtype_size(stage->func->type), alignment = target->api == HD_CPU ? 64 : 16;
  for (int member = 1; member < hd_member_count(stage->func); member++)
    size += (int64_t)hd_dtype_size(hd_member_type(stage->func, member));
  int swizzle = stage->is_swizzled ? swizzle_width(cx, frame, is_shared) : 0;
  if (swizzle) alignment = SWIZZLE_PERIOD;
  int64_t elements = storage->elements ? storage->elements : 1;
  if (elements > INT64_C(1) << 40)
    hd_raise_at(cx, stage->where, "the storage of %s is too large", stage->path);
  if (swizzle || stage->pipeline_depth > 1)
    elements = hd_ceil_divide(elements * size, alignment) * alignment / size;
  if (stage->pipeline_depth > 1) {
    int copies = p->hooks->pipeline_copies(target, stage->pipeline_depth);
    hd_expr copy = hd_remainder(cx, frame->path.items[frame->path.count - 1].var, copies);
    if (stage->is_streamed) {
      int64_t times = hd_times_computed(frame);
      copy = storage->slot = hd_var(cx, "slot", times < copies ? times : copies);
    }
    storage->offset = hd_times(cx, copy, elements);
    elements *= copy->hi + 1;
  }
  hd_space space = is_shared          ? HD_SHARED
                   : stage->has_space ? stage->space
                                      : hd_thread_space(target, elements * size);
  if (space == HD_PRIVATE && elements * size > MAX_PRIVATE_BYTES)
    hd_raise_misfit(cx, p->kernel, stage->where,
                    "%s needs %lld bytes for each thread, and at most %d can be private", stage->path,
                    (long long)elements * size, MAX_PRIVATE_BYTES);
  storage->array = HD_NEW(cx, hd_array);
  *storage->array =
      (hd_array){stage->func->name, stage->func->type,      space,
                 elements,          .alignment = alignment, .may_flush = stage->result->may_flush,
                 .swizzle = swizzle};
}

static bool settle_sharing(hd_context *cx, hd_stage *stage) {
  const hd_loop *threaded = threaded_loop(stage);
  bool is_shared = stage->has_space ? stage->space == HD_SHARED : threaded != NULL;
  if (threaded && !is_shared)
    hd_raise_at(cx, threaded->where, "%s is stored in registers, so its loops cannot be spread over threads",
                stage->path);
  if (stage->pipeline_depth && (!is_shared || stage->store_at))
    hd_raise_at(cx, stage->where, "a pipelined stage must be shared, and stored where it is computed");
  if (is_shared && !threaded) hd_make_cooperative(cx, stage, 1, stage->where);
  return is_shared;
}

// Where registers cannot serve every reader, the stage stays shared if its schedule allows that.
static void try_distributing(hd_context *cx, const placer *p, hd_frame *frame, const readings *reads) {
  HD_EACH (read, *reads) {
    if (p->hooks->registers_serve(cx, p->kernel->target, frame, read->reader, read->call)) continue;
    if (!frame->stage->must_distribute.source) return;
    hd_raise_misfit(
        cx, p->kernel, frame->stage->must_distribute,
        "%s cannot be distributed, since %s reads it from other threads in a way that this device's "
        "registers cannot serve; 'otherwise = shared' lets it stay in shared memory",
        frame->stage->path, read->reader->stage->path);
  }
  if (!reads->count) return;
  p->hooks->distribute(frame);
  frame->guard = hd_bool(cx, true);
}

// In registers each test costs an instruction, so only the axes that a reader steps along get their zeros.
static hd_expr where_not_zero(hd_context *cx, const hd_frame *frame, const readings *reads) {
  int rank = frame->stage->func->axes.count;
  hd_expr *axes = HD_COPY(cx, hd_expr, frame->axes, rank);
  for (int axis = 0; frame->storage.array->is_distributed && axis < rank; axis++) {
    bool is_stepped = false;
    HD_EACH (read, *reads)
      for (int depth = 0; depth < read->reader->stage->nest.count; depth++)
        is_stepped |= read->reader->stage->nest.items[depth]->is_step &&
                      hd_depends(cx, read->call->args[axis], read->reader->vars[depth]);
    if (!is_stepped) axes[axis] = hd_index(cx, 0);
  }
  return hd_within_coordinates(cx, frame->stage, axes);
}

static bool is_known_around(hd_context *cx, const hd_frame *frame, hd_expr e) {
  hd_exprs vars = {0};
  hd_collect(cx, e, HD_VAR, &vars);
  int unknown = 0;
  HD_EACH (var, vars) unknown += !(*var)->has_sizes;
  HD_EACH (outer, frame->path) unknown -= !is_threaded(outer->loop) && hd_depends(cx, e, outer->var);
  return !unknown;
}

// NULL unless the reading runs through a part of a balanced split, along coordinate `i` of the region.
static hd_expr limit_of(hd_context *cx, const hd_frame *frame, const reading *read,
                        const hd_footprint *region, int i) {
  hd_expr position = hd_sub(cx, hd_coordinates_at(cx, &frame->storage, read->call->args)[i], region[i].base);
  for (const hd_frame *host = read->reader;; host = host->root) {
    HD_EACH (part, host->local.limits)
      if (part->position == position && is_known_around(cx, frame, part->limit)) return part->limit;
    if (host == host->root) return NULL;
  }
}

// A region has room for the longest part of a balanced split, and needs values for the present one alone.
static void limit_region(hd_context *cx, hd_frame *frame, const readings *reads, const hd_footprint *region) {
  if (!frame->root->local.limits.count || !reads->count) return;
  hd_expr is_needed = hd_bool(cx, true);
  for (int i = 0; i < frame->storage.coordinates.count; i++) {
    hd_expr limit = hd_footprint_is_dense(&region[i]) ? limit_of(cx, frame, reads->items, region, i) : NULL;
    HD_EACH (read, *reads)
      if (limit && limit_of(cx, frame, read, region, i) != limit) limit = NULL;
    if (!limit) continue;
    HD_PUSH(cx, frame->local.limits, (hd_part_limit){frame->positions[i], limit});
    is_needed = hd_and(cx, is_needed, hd_binary(cx, HD_LT, frame->positions[i], limit));
  }
  frame->is_live = hd_and(cx, frame->is_live, is_needed);
}

static void place_inside(hd_context *cx, placer *p, hd_frame *frame) {
  hd_stage *stage = frame->stage;
  const readings none = {0}, *reads = hd_map_get(&p->readings, stage->func);
  if (!reads) reads = &none; // the simplifier found every read to be dead
  bool is_shared = settle_sharing(cx, stage);
  enter_parent(cx, p, frame);
  check_readers(cx, stage, reads);
  int stored_depth = storage_depth(cx, p, frame);

  hd_storage *storage = &frame->storage;
  *storage =
      (hd_storage){.coordinates = hd_coordinates_of(cx, stage, false), .whole = hd_whole_extents(cx, stage)};
  hd_footprint *region = region_at(cx, frame, reads, frame->path.count, is_shared);
  storage->footprints = stage->store_at ? region_at(cx, frame, reads, stored_depth, is_shared) : region;
  hd_storage_lay_out(cx, stage, storage);
  check_folds(cx, frame, region);
  allocate(cx, p, frame, is_shared);

  create_vars(cx, frame, storage->coordinates, region);
  frame->positions = bind_definition(cx, frame, storage->coordinates, region);
  if (!stage->store_at) limit_region(cx, frame, reads, region);
  if (stage->is_distributed && is_shared) try_distributing(cx, p, frame, reads);
  if (stage->func->tuple) {
    hd_store_members(cx, stage->func, storage);
    hd_find_uniform_members(cx, frame);
  }
  if (stage->is_zero_outside)
    frame->definition.body = hd_select(cx, where_not_zero(cx, frame, reads), frame->definition.body,
                                       hd_integer(cx, stage->func->type, 0));
  if (stage->is_tf32) frame->definition.body = rounded_to_tf32(cx, frame->definition.body);
  if (!stage->store_at) return;
  if (!slides_within_another(p, frame))
    frame->is_new = newness(cx, frame, stored_depth, region, frame->positions);
  // The region may have points that no reader needs, and that the storage therefore lacks.
  frame->positions = hd_storage_positions(cx, storage, frame->axes);
  for (int i = 0; i < storage->coordinates.count; i++) {
    const hd_footprint *stored = &storage->footprints[i];
    hd_expr index = hd_coordinates_at(cx, storage, frame->axes)[i], position = frame->positions[i];
    frame->guard = hd_and(cx, frame->guard, hd_within(cx, position, stored->extent));
    frame->guard =
        hd_and(cx, frame->guard, hd_binary(cx, HD_EQ, hd_footprint_index(cx, stored, position), index));
  }
}

static void place_at_root(hd_context *cx, placer *p, hd_frame *frame) {
  hd_stage *stage = frame->stage, *result = stage->result;
  hd_frame *stored = result == stage ? frame : HD_NEW(cx, hd_frame);
  stored->stage = result;
  if (!result->is_output) stored->storage = hd_root_storage(cx, result);
  stored->storage.is_tight = hd_domain_varies(&result->func->axes);
  hd_map_put(cx, &p->frames, result, stored);
  if (hd_stage_is_packed(stage)) return;

  hd_loops coordinates = hd_coordinates_of(cx, stage, true);
  hd_footprint *region = HD_ARRAY(cx, hd_footprint, coordinates.count);
  for (int axis = 0; axis < coordinates.count; axis++)
    region[axis] = hd_whole_footprint(cx, stage->func->axes.extents[axis]);
  frame->root = frame;
  create_vars(cx, frame, coordinates, region);
  frame->positions = bind_definition(cx, frame, coordinates, region);
}

hd_map hd_frames_create(hd_context *cx, hd_kernel *kernel, const hd_lowering_hooks *hooks) {
  placer p = {.kernel = kernel, .hooks = hooks};
  for (int i = kernel->stages.count - 1; i >= 0; i--) {
    hd_frame *frame = HD_NEW(cx, hd_frame);
    *frame = (hd_frame){.stage = kernel->stages.items[i], .is_new = hd_bool(cx, true)};
    (frame->stage->placement == HD_ROOT ? place_at_root : place_inside)(cx, &p, frame);
    hd_map_put(cx, &p.frames, frame->stage, frame);
    if (!frame->vars) continue;
    check_loops(cx, frame);
    hd_check_step_reads(cx, kernel, frame);
    hd_prepare_tensorized(cx, kernel, frame);
    record_reads(cx, &p, frame, hd_func_calls(cx, &frame->definition), frame->stage->nest.count);
    if (frame->definition.kind != HD_FUNC_ORDERED) continue;
    check_step_order(cx, frame);
    hd_exprs initial = {0};
    hd_collect(cx, frame->definition.body, HD_CALL, &initial);
    record_reads(cx, &p, frame, initial, frame->first_step);
  }
  return p.frames;
}
