#include "compiler/lower/live_loops.h"

#include "compiler/ir/limits.h"
#include "compiler/ir/sizes.h"
#include "runtime/host.h"

static bool is_task(const hd_loop *loop) {
  return loop->kind == HD_PARALLEL || loop->kind == HD_GPU_BLOCK;
}

static bool may_branch_around_barriers(const hd_target *target) {
  return target->api != HD_OPENCL || hd_target_has(target, HD_BRANCH_BARRIERS);
}

// ---- Tasks ----

// The inner part of a split has nothing to do past the size of the loop that was split.
static int64_t busy_size(hd_context *cx, const hd_loop_values *known, const hd_loop *loop) {
  const hd_relation *split = loop->origin;
  int64_t size = hd_size_of_loop(known, loop);
  int64_t whole =
      split && split->factor && split->to.items[1] == loop ? hd_size_of_loop(known, split->from.items[0]) : 0;
  return hd_is_live(cx, whole) ? hd_size_apply(cx, HD_MIN, whole, size) : size;
}

// Task loops are the outermost. Gives their number.
static int task_sizes(hd_context *cx, const hd_frame *root, int64_t **out_sizes) {
  const hd_loops *nest = &root->stage->nest;
  int count = 0;
  *out_sizes = HD_ARRAY(cx, int64_t, nest->count);
  for (; count < nest->count && is_task(nest->items[count]); count++)
    (*out_sizes)[count] = busy_size(cx, &root->local, nest->items[count]);
  return count;
}

void hd_count_live_tasks(hd_context *cx, const hd_target *target, hd_frame *root, hd_routine *routine) {
  int64_t *sizes;
  int count = task_sizes(cx, root, &sizes);
  root->counts_live_tasks = hd_any_is_live(cx, sizes, count) && may_branch_around_barriers(target);
  if (root->counts_live_tasks) routine->live_tasks = hd_size_expr(cx, hd_size_product(cx, sizes, count));
}

hd_expr hd_live_task_digit(hd_context *cx, const hd_frame *root, int depth, hd_expr task) {
  int64_t *sizes;
  int count = task_sizes(cx, root, &sizes), first = 0;
  while (sizes[first] == 1) first++;
  hd_expr *digits = HD_ARRAY(cx, hd_expr, count);
  hd_unravel(cx, task, sizes + first, count - first, digits + first);
  return depth < first ? hd_index(cx, 0) : digits[depth];
}

// ---- Iterations ----

// The index that is negative where a comparison of indices holds; NULL for any other test.
static hd_expr excess_of(hd_context *cx, hd_expr test) {
  if ((test->kind != HD_LT && test->kind != HD_LE) || test->args[0]->type != HD_INDEX) return NULL;
  return hd_plus(cx, hd_sub(cx, test->args[0], test->args[1]), test->kind == HD_LE ? -1 : 0);
}

static hd_exprs conjuncts_of(hd_context *cx, hd_expr test) {
  hd_exprs all = {0};
  hd_list_conjuncts(cx, test, &all);
  return all;
}

static bool is_uniform(const hd_loop *loop) {
  return loop->kind != HD_GPU_THREAD && loop->kind != HD_COOPERATIVE && loop->kind != HD_VECTORIZED;
}

static bool has_only(hd_context *cx, hd_expr e, const hd_map *fixed) {
  hd_exprs vars = {0};
  hd_collect(cx, e, HD_VAR, &vars);
  HD_EACH (var, vars)
    if (!(*var)->has_sizes && !hd_map_get(fixed, *var)) return false;
  return !e->reads;
}

// The least that `index` can be while the `fixed` variables stand still, or NULL.
static hd_expr least_of(hd_context *cx, hd_expr index, const hd_map *fixed) {
  hd_linear parts = hd_linear_of(&index);
  hd_expr *atoms = HD_COPY(cx, hd_expr, parts.atoms, parts.count);
  for (int i = 0; i < parts.count; i++) {
    if (has_only(cx, atoms[i], fixed)) continue;
    if (atoms[i]->lo <= -HD_UNBOUNDED || atoms[i]->hi >= HD_UNBOUNDED) return NULL;
    atoms[i] = hd_index(cx, parts.coefficients[i] > 0 ? atoms[i]->lo : atoms[i]->hi);
  }
  return hd_sum(cx, atoms, parts.coefficients, parts.count, parts.constant);
}

hd_expr hd_has_live_work(hd_context *cx, const hd_frame *frame, int depth) {
  const hd_stage *stage = frame->stage;
  bool is_step = stage->nest.items[depth]->is_step;
  hd_expr guard = is_step ? frame->step_guard : frame->is_live, has_work = hd_bool(cx, true);
  if (!guard->has_sizes || (stage->is_zero_outside && !is_step)) return has_work;

  hd_map fixed = {0};
  HD_EACH (outer, frame->path)
    if (is_uniform(outer->loop)) hd_map_put(cx, &fixed, outer->var, frame);
  for (int i = 0; i <= depth; i++)
    if (is_uniform(stage->nest.items[i])) hd_map_put(cx, &fixed, frame->vars[i], frame);
  hd_exprs tests = conjuncts_of(cx, guard);
  HD_EACH (test, tests) {
    hd_expr excess = (*test)->has_sizes ? excess_of(cx, *test) : NULL;
    hd_expr least = excess ? least_of(cx, excess, &fixed) : NULL;
    if (least && hd_depends(cx, least, frame->vars[depth]))
      has_work = hd_and(cx, has_work, hd_below(cx, least, 0));
  }
  return has_work;
}

hd_expr hd_loop_goes_on(hd_context *cx, const hd_nester *nester, hd_enclosure loop) {
  const hd_frame *frame = hd_map_get(nester->frames, loop.loop->stage);
  hd_expr goes_on = hd_bool(cx, true);
  if (!may_branch_around_barriers(nester->kernel->target)) return goes_on;
  hd_exprs tests =
      conjuncts_of(cx, hd_has_live_work(cx, frame, hd_loop_depth(cx, loop.loop, loop.loop->where)));
  HD_EACH (test, tests)
    if (hd_is_limit_on(cx, *test, loop.var)) goes_on = hd_and(cx, goes_on, *test);
  return goes_on;
}

// Whether `test` is x < ceil(n / k), and `finer` is k * x + y < n, with a y that is not negative.
static bool follows_from(hd_context *cx, hd_expr test, hd_expr finer) {
  hd_expr coarse = excess_of(cx, test), fine = excess_of(cx, finer), rest;
  hd_expr least = coarse && fine ? least_of(cx, coarse, &(hd_map){0}) : NULL;
  if (!least) return false;
  hd_expr x = hd_sub(cx, coarse, least);
  hd_linear terms = hd_linear_of(&x);
  int64_t k;
  if (!terms.count || !hd_split_stride(cx, fine, terms.atoms[0], &k, &rest)) return false;
  k /= terms.coefficients[0];
  hd_expr minus_n = k > 0 ? least_of(cx, hd_sub(cx, fine, hd_times(cx, x, k)), &(hd_map){0}) : NULL;
  return minus_n && hd_add(cx, hd_quotient(cx, hd_sub(cx, hd_index(cx, k - 1), minus_n), k), least)->hi <= 0;
}

bool hd_implies(hd_context *cx, hd_expr known, hd_expr test) {
  if (hd_and(cx, known, test) == known) return true;
  hd_exprs facts = conjuncts_of(cx, known), wanted = conjuncts_of(cx, test);
  HD_EACH (each, wanted) {
    bool follows = false;
    HD_EACH (fact, facts) follows |= *fact == *each || ((*each)->has_sizes && follows_from(cx, *each, *fact));
    if (!follows) return false;
  }
  return true;
}

static hd_stmt assuming(hd_context *cx, hd_expr test, hd_stmt body) {
  hd_rewriter rewriter = {.only_vars = test->vars};
  hd_exprs tests = conjuncts_of(cx, test);
  HD_EACH (each, tests) hd_map_put(cx, &rewriter.done, *each, hd_bool(cx, true));
  return hd_rewrite_stmt(cx, &rewriter, body);
}

// The test of an unrolled loop in a short tile, which is a constant once it is unrolled.
static hd_expr is_in_tile(hd_context *cx, const hd_nester *nester, const hd_frame *frame, int depth) {
  hd_exprs tests = nester->tail.left ? conjuncts_of(cx, hd_has_live_work(cx, frame, depth)) : (hd_exprs){0};
  HD_EACH (test, tests) {
    hd_expr excess = excess_of(cx, *test), place = excess ? hd_add(cx, excess, nester->tail.left) : NULL;
    if (place && !place->has_sizes) return hd_below(cx, place, nester->tail.most);
  }
  return hd_bool(cx, true);
}

// The least that the size in a loop's test can be.
static int64_t least_points(hd_context *cx, hd_expr excess) {
  hd_linear parts = hd_linear_of(&excess);
  hd_expr size = hd_index(cx, -parts.constant);
  for (int i = 0; i < parts.count; i++)
    if (hd_is_size(parts.atoms[i]))
      size = hd_sub(cx, size, hd_times(cx, parts.atoms[i], parts.coefficients[i]));
  return size->lo;
}

// The points of an iteration of the loop, if they are unrolled; else 0.
static int64_t tile_size(const hd_loop *loop) {
  const hd_relation *split = loop->origin;
  while (split && split->factor && split->to.items[1] == loop) split = (loop = split->from.items[0])->origin;
  return split && split->factor && split->to.items[1]->kind == HD_UNROLLED ? split->factor : 0;
}

// The live points from the start of a tile, by the tightest test that gives those. NULL if there are always
// many.
static hd_expr points_left(hd_context *cx, const hd_frame *frame, int depth, int64_t size) {
  enum { MOST_TILES = 8 };
  hd_exprs tests = conjuncts_of(cx, hd_has_live_work(cx, frame, depth));
  hd_expr left = NULL, rest;
  HD_EACH (test, tests) {
    hd_expr excess = excess_of(cx, *test);
    int64_t stride;
    bool counts_points =
        excess && hd_split_stride(cx, excess, frame->vars[depth], &stride, &rest) && stride == size;
    if (counts_points && least_points(cx, excess) <= MOST_TILES * size && (!left || -excess->lo < left->hi))
      left = hd_times(cx, excess, -1);
  }
  return left;
}

hd_stmt hd_with_short_tiles(hd_context *cx, hd_nester *nester, const hd_frame *frame, int depth,
                            hd_body_builder *build) {
  enum { VERSIONS = 3 };
  const hd_loop *loop = frame->stage->nest.items[depth];
  int64_t size =
      loop->is_partitioned && !nester->launch->routine.thread && !nester->tail.left ? tile_size(loop) : 0;
  hd_expr left = size >= VERSIONS ? points_left(cx, frame, depth, size) : NULL;
  hd_stmt all = build(cx, nester, frame, depth);
  for (int version = VERSIONS - 1; left && version > 0; version--) {
    nester->tail.left = left;
    nester->tail.most = size * version / VERSIONS;
    all = hd_if(cx, hd_below(cx, left, nester->tail.most + 1), build(cx, nester, frame, depth), all);
    nester->tail.left = NULL;
  }
  return all;
}

hd_stmt hd_skip_dead_iterations(hd_context *cx, const hd_nester *nester, const hd_frame *frame, int depth,
                                hd_stmt body) {
  const hd_loop *loop = frame->stage->nest.items[depth];
  if (loop->kind == HD_UNROLLED) return hd_if(cx, is_in_tile(cx, nester, frame, depth), body, hd_nothing());
  hd_expr has_work = loop->kind == HD_SERIAL || is_task(loop) ? hd_has_live_work(cx, frame, depth) : NULL;
  if (!has_work || hd_is_true(has_work)) return body;
  if (!may_branch_around_barriers(nester->kernel->target) && hd_has_barrier(cx, body)) return body;
  return hd_if(cx, has_work, assuming(cx, has_work, body), hd_nothing());
}

hd_expr hd_live_end(hd_context *cx, hd_stmt loop, hd_stmt *out_body) {
  hd_stmt body = *out_body = loop->loop.body;
  if (body->kind != HD_IF || !body->branch.condition->has_sizes || body->branch.condition->reads ||
      !hd_is_nothing(body->branch.otherwise))
    return NULL;
  hd_expr var = loop->loop.var, end = hd_index(cx, var->hi + 1), others = hd_bool(cx, true), rest;
  hd_exprs tests = conjuncts_of(cx, body->branch.condition);
  HD_EACH (test, tests) {
    hd_expr excess = excess_of(cx, *test);
    int64_t stride;
    if (excess && hd_split_stride(cx, excess, var, &stride, &rest) && stride > 0)
      end = hd_binary(cx, HD_MIN, end, hd_quotient(cx, hd_sub(cx, hd_index(cx, stride - 1), rest), stride));
    else
      others = hd_and(cx, others, *test);
  }
  *out_body = hd_if(cx, others, body->branch.then, hd_nothing());
  return end;
}

// ---- Passes ----

hd_memory *hd_size_word(hd_context *cx, hd_size_variable *size) {
  if (size->memory) return size->memory;
  hd_memory *word = size->memory = hd_memory_create(cx, HD_I32, 1, NULL);
  word->alignment = sizeof(int32_t);
  word->place = (hd_plan_argument){HD_REGION_SIZES, 0, (uint64_t)size->number * sizeof(int32_t)};
  return word;
}

static bool has_var(hd_context *cx, uint64_t size, hd_expr var) {
  return hd_depends(cx, hd_size_expr(cx, (int64_t)size), var);
}

// Whether the host sets the launch's blocks or its maps by this size. A CUDA graph's node is then updated
// when the size changes, and so can take it as a parameter, which saves each block the wait for a load.
static bool shapes_launch(hd_context *cx, const hd_routine *routine, hd_expr var) {
  HD_EACH (map, routine->maps)
    for (uint32_t axis = 0; axis < map->rank; axis++)
      if (has_var(cx, map->extents[axis], var) || has_var(cx, map->strides[axis], var)) return true;
  return routine->live_tasks && hd_depends(cx, routine->live_tasks, var);
}

// Binds the sizes that the host knows, or else the others.
static void read_words(hd_context *cx, hd_launch *launch, bool are_known, bool may_pass_values) {
  hd_routine *routine = &launch->routine;
  hd_exprs vars = {0};
  if (hd_sizes_of(cx)->variables.count) hd_collect_in_stmt(cx, routine->body, HD_VAR, &vars);
  HD_EACH (var, vars) {
    hd_size_variable *size = hd_size_variable_of(cx, *var);
    if (!size || are_known != !size->counted_by) continue;
    hd_array word = {"size", HD_I32, HD_GLOBAL, 1, .alignment = sizeof(int32_t), .is_constant = are_known},
             *array = HD_COPY(cx, hd_array, &word, 1);
    HD_PUSH(cx, routine->arguments, array);
    hd_memory *memory = hd_size_word(cx, size);
    if (may_pass_values && shapes_launch(cx, routine, *var)) {
      array->is_by_value = true;
      memory = HD_COPY(cx, hd_memory, memory, 1);
      memory->place.index = HD_SIZE_BY_VALUE;
    }
    HD_PUSH(cx, launch->memories, memory);
    hd_expr value = hd_load(cx, array, hd_index(cx, 0), hd_bool(cx, true));
    routine->body = hd_let(cx, *var, hd_cast(cx, HD_INDEX, value), routine->body);
  }
}

void hd_read_sizes(hd_context *cx, const hd_target *target, hd_launch *launch) {
  hd_routine *routine = &launch->routine;
  if (!hd_sizes_of(cx)->variables.count) return;
  // A launch must not end before those that it depends on, even if it has nothing to do.
  hd_stmt await =
      routine->awaits_earlier ? hd_instruction_of(cx, HD_AWAIT_EARLIER, 0, NULL, 0) : hd_nothing();
  if (routine->live_tasks)
    routine->body = hd_if(cx, hd_binary(cx, HD_LT, routine->task, routine->live_tasks), routine->body, await);
  int arguments = routine->arguments.count;
  read_words(cx, launch, false, false);
  if (routine->arguments.count > arguments) routine->body = hd_then(cx, await, routine->body);
  read_words(cx, launch, true, target->api == HD_CUDA);
}

void hd_read_known_sizes(hd_context *cx, hd_launch *launch) {
  read_words(cx, launch, true, false);
}

void hd_forget_known_sizes(hd_context *cx, hd_launch *launch) {
  hd_routine *routine = &launch->routine;
  for (; hd_reads_known_size(cx, routine->body); routine->body = routine->body->let.body)
    launch->memories.count = --routine->arguments.count;
}

static hd_stmt bound_loops(hd_context *cx, hd_stmt s, void *unused) {
  s = hd_map_children(cx, s, bound_loops, unused);
  if (s->kind != HD_FOR) return s;
  struct hd_stmt_node loop = *s;
  loop.loop.end = hd_live_end(cx, s, &loop.loop.body);
  return hd_stmt_create(cx, loop);
}

hd_stmt hd_bound_loops(hd_context *cx, hd_stmt s) {
  return hd_sizes_of(cx)->variables.count ? bound_loops(cx, s, NULL) : s;
}
