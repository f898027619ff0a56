#include "compiler/lower/lower.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/lower/hooks.h"
#include "compiler/lower/live_loops.h"
#include "compiler/schedule/misfits.h"
#include "runtime/capabilities.h"

const hd_lowering_hooks hd_cpu_hooks = {0};

// ---- The launch's size ----

static int64_t points_of(hd_context *cx, const hd_domain *domain) {
  return hd_size_product(cx, hd_domain_sizes(cx, domain), domain->count);
}

static int64_t times(hd_context *cx, int64_t a, int64_t b) {
  return hd_size_product(cx, (int64_t[]){a, b}, 2);
}

// How often its body is computed.
static int64_t evaluations_of(hd_context *cx, const hd_func *func) {
  return times(cx, points_of(cx, &func->axes), points_of(cx, &func->steps));
}

static void count_operations(hd_context *cx, hd_launch *launch, const hd_func *func) {
  if (func->kind == HD_FUNC_PURE) return;
  int64_t operations = times(cx, evaluations_of(cx, func), func->body->kind == HD_MUL ? 2 : 1);
  launch->live_operations = hd_size_apply(cx, HD_ADD, launch->live_operations, operations);
  launch->operations += (uint64_t)hd_capacity(cx, operations);
  launch->typical_operations += (uint64_t)hd_typical_size(cx, operations);
}

static void measure(hd_context *cx, const hd_nester *nester, const hd_frame *root) {
  const hd_target *target = nester->kernel->target;
  hd_routine *routine = &nester->launch->routine;
  const hd_stage *widest = root->stage;
  routine->tasks = routine->threads = 1;
  HD_EACH (loop, root->stage->nest)
    if (((*loop)->kind == HD_PARALLEL || (*loop)->kind == HD_GPU_BLOCK) &&
        __builtin_mul_overflow(routine->tasks, hd_extent_of(&root->local, *loop), &routine->tasks))
      routine->tasks = INT64_MAX;
  HD_EACH (stage, nester->kernel->stages) {
    const hd_frame *frame = hd_map_get(nester->frames, *stage);
    if (frame->root != root) continue;
    count_operations(cx, nester->launch, (*stage)->func);
    if (frame->threads <= routine->threads) continue;
    routine->threads = frame->threads;
    widest = *stage;
  }
  if (target->api != HD_CPU && routine->threads > target->max_threads)
    hd_raise_misfit(cx, nester->kernel, widest->where,
                    "%s is scheduled with %lld threads in a block, and the device allows %d", widest->path,
                    (long long)routine->threads, target->max_threads);
  if (target->api != HD_CPU && routine->tasks > INT32_MAX)
    hd_raise_at(cx, root->stage->where, "%s is scheduled with %lld blocks, and a launch has fewer than 2^31",
                root->stage->path, (long long)routine->tasks);
  if (target->api == HD_CUDA) routine->resident = root->stage->resident;
  routine->overlaps = root->stage->overlaps && hd_target_can(target, HD_HAS_EARLY_LAUNCH);
  routine->task = hd_var(cx, target->api == HD_CPU ? "task" : "block", routine->tasks);
  routine->thread = target->api == HD_CPU ? NULL : hd_var(cx, "thread", routine->threads);
}

// ---- What reports say of it ----

typedef struct {
  const hd_func *func;
  int64_t elements; // that are touched, as a size
} touched;

typedef HD_VECTOR(touched) touches;

static void count_reads(hd_context *cx, const hd_nester *nester, const hd_frame *root, const hd_func *reader,
                        touches *all) {
  hd_exprs calls = hd_func_calls(cx, reader);
  int64_t each = evaluations_of(cx, reader);
  HD_EACH (call, calls) {
    const hd_func *func = (*call)->func;
    const hd_stage *stage = hd_map_get(&nester->kernel->stage_of, func);
    const hd_frame *frame = stage ? hd_map_get(nester->frames, stage) : NULL;
    if (frame && frame->root == root) continue;
    int at = 1; // the first is the result
    while (at < all->count && all->items[at].func != func) at++;
    if (at == all->count) HD_PUSH(cx, *all, (touched){func, 0});
    int64_t *elements = &all->items[at].elements, whole = points_of(cx, &func->axes);
    if (*elements != whole)
      *elements = hd_size_apply(cx, HD_MIN, hd_size_apply(cx, HD_ADD, *elements, each), whole);
  }
}

// A look-up in a large table counts only for what it can read.
static void count_bytes(hd_context *cx, const hd_nester *nester, const hd_frame *root) {
  const hd_func *result = root->stage->result->func;
  touches all = {0};
  HD_PUSH(cx, all, (touched){result, points_of(cx, &result->axes)});
  HD_EACH (stage, nester->kernel->stages)
    if (((const hd_frame *)hd_map_get(nester->frames, *stage))->root == root)
      count_reads(cx, nester, root, (*stage)->func, &all);
  hd_launch *launch = nester->launch;
  HD_EACH (it, all)
    launch->live_bytes = hd_size_apply(cx, HD_ADD, launch->live_bytes,
                                       times(cx, it->elements, (int64_t)hd_dtype_size(it->func->type)));
  launch->bytes = (uint64_t)hd_capacity(cx, launch->live_bytes);
}

const char *hd_rule_line(hd_context *cx, const char *name, hd_location where) {
  const char *path = where.source ? where.source->path : "";
  return hd_format(cx, "%d\t%s\t%.*s\n", where.line, name, (int)strcspn(path, "\n"), path);
}

static void list_rules(hd_context *cx, const hd_nester *nester, hd_launch *launch) {
  hd_text own = {.cx = cx}, generic = {.cx = cx};
  for (int i = nester->kernel->rules.count; i-- > 0;) {
    hd_applied_rule applied = nester->kernel->rules.items[i];
    const hd_rule *rule = applied.rule;
    if (applied.stage && applied.stage != nester->root->stage) continue;
    launch->has_users_rule |= !rule->is_built_in;
    hd_text name = {.cx = cx};
    HD_EACH (link, rule->chain) hd_text_add(&name, "%s%s", name.length ? " > " : "", link->op);
    if (!name.length) hd_text_add(&name, "%s", rule->layer ? "layer" : "*");
    if (rule->name) hd_text_add(&name, " as %s", rule->name);
    const char *line = hd_rule_line(cx, hd_text_string(&name), rule->where);
    if (!strstr(hd_text_string(&own), line)) hd_text_add(applied.stage ? &generic : &own, "%s", line);
  }
  launch->rules = hd_format(cx, "%s%s", hd_text_string(&own), hd_text_string(&generic));
}

// ---- Memory ----

void hd_refuse_shared_memory(hd_context *cx, const hd_launch *launch) {
  const hd_nester *nester = launch->nester;
  const hd_frame *root = nester->root;
  hd_text sizes = {.cx = cx};
  hd_location where = root->stage->where;
  HD_EACH (stage, nester->kernel->stages) {
    const hd_frame *frame = hd_map_get(nester->frames, *stage);
    const hd_array *array = frame->storage.array;
    if (frame->root != root || !array || array->space != HD_SHARED) continue;
    hd_text_item(&sizes, hd_format(cx, "%lld for %s",
                                   (long long)array->elements * (long long)hd_dtype_size(array->type),
                                   (*stage)->path));
    where = (*stage)->where;
  }
  hd_raise_misfit(cx, nester->kernel, where,
                  "a block needs %lld bytes of shared memory (%s), and the device has %lld",
                  (long long)nester->launch->routine.shared_bytes, hd_text_string(&sizes),
                  (long long)nester->kernel->target->shared_bytes);
}

static hd_launch *lower_root(hd_context *cx, hd_nester *nester, hd_frame *root) {
  hd_launch *launch = nester->launch = HD_NEW(cx, hd_launch);
  launch->nester = nester;
  measure(cx, nester, root);
  hd_count_live_tasks(cx, nester->kernel->target, root, &launch->routine);
  count_bytes(cx, nester, nester->root);
  list_rules(cx, nester, launch);
  launch->routine.may_flush = nester->kernel->may_flush;
  launch->routine.body = hd_build_nest(cx, nester, nester->root);
  return launch;
}

hd_launches hd_lower_kernel(hd_context *cx, hd_kernel *kernel, const hd_lowering_hooks *hooks) {
  hd_map *frames = HD_NEW(cx, hd_map);
  *frames = hd_frames_create(cx, kernel, hooks);
  hd_launches launches = {0};
  HD_EACH (stage, kernel->stages) {
    hd_frame *frame = hd_map_get(frames, *stage);
    if (frame->root != frame || hd_domain_points(&(*stage)->func->axes) == 0) continue;
    hd_nester nester = {.kernel = kernel, .hooks = hooks, .frames = frames, .root = frame};
    hd_launch *launch = lower_root(cx, HD_COPY(cx, hd_nester, &nester, 1), frame);
    launch->label = (*stage)->result->is_output ? NULL : (*stage)->path;
    HD_PUSH(cx, launches, launch);
  }
  return launches;
}
