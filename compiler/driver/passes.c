#include "compiler/driver/passes.h"

#include <string.h>

#include "compiler/codegen/approximate.h"
#include "compiler/codegen/legalize.h"
#include "compiler/codegen/promote.h"
#include "compiler/driver/kernels.h"
#include "compiler/engine/engine.h"
#include "compiler/gpu/bases.h"
#include "compiler/gpu/passes.h"
#include "compiler/gpu/ring.h"
#include "compiler/gpu/side_by_side.h"
#include "compiler/gpu/stream.h"
#include "compiler/graph/in_place.h"
#include "compiler/graph/invariants.h"
#include "compiler/graph/precision.h"
#include "compiler/graph/rewrite.h"
#include "compiler/graph/state.h"
#include "compiler/graph/variables.h"
#include "compiler/lower/invariants.h"
#include "compiler/lower/live_loops.h"
#include "runtime/capabilities.h"
#include "runtime/system.h"

enum {
  LLVM = 1,
  PLAIN_C = 2,
  CUDA = 4,
  OPENCL_GPU = 8,
  OPENCL_OTHER = 16, // such as a CPU's driver, which takes the GPU's kind of loops too
  CPUS = LLVM | PLAIN_C,
  GPUS = CUDA | OPENCL_GPU | OPENCL_OTHER,
  ALL = CPUS | GPUS,
};

typedef struct {
  hd_phase phase;
  const char *name;
  unsigned targets;
  unsigned ensures; // the hd_routine_invariants that hold from here on
  // A pass has one of these functions, according to what it works on.
  void (*graph)(hd_context *, hd_graph *);
  void (*ruled)(hd_context *, hd_graph *, const hd_schedules *);
  void (*network)(hd_context *, hd_network *);
  hd_stmt (*body)(hd_context *, hd_stmt);                       // of each launch
  void (*launch)(hd_context *, const hd_target *, hd_launch *); // each
  void (*state)(hd_context *, hd_pass_state *);
} pass;

static void load_rules(hd_context *cx, hd_pass_state *s) {
  s->schedules = hd_load_rules(cx, s->graph, s->settings);
}

static void match_rules(hd_context *cx, hd_pass_state *s) {
  s->network = hd_network_create(cx, s->graph, s->schedules);
}

static void schedule(hd_context *cx, hd_pass_state *s) {
  if (!hd_facts_of_node(s->network, hd_main_node(s->network, s->nodes))->library_call)
    s->kernel = hd_kernel_create(cx, s->network, s->nodes);
}

static void build_loops(hd_context *cx, hd_pass_state *s) {
  s->launches = hd_build_launches(cx, s->network, s->nodes, s->kernel);
}

static void add_loader(hd_context *cx, const hd_target *target, hd_launch *launch) {
  (void)target;
  hd_add_loader(cx, launch->nester);
  launch->nester->ring = NULL; // its arrays are in the body now
}

static void place_arrays(hd_context *cx, const hd_target *target, hd_launch *launch) {
  hd_place_local_arrays(cx, &launch->routine);
  if (launch->routine.shared_bytes > target->shared_bytes) hd_refuse_shared_memory(cx, launch);
}

static void join_launches(hd_context *cx, hd_pass_state *s) {
  s->launches = hd_side_by_side(cx, s->target, s->launches);
}

// About how many times larger a tensor's capacity is than what a typical run uses of it.
static uint64_t slack_of_sizes(hd_context *cx) {
  enum { MOST_SLACK = 16 };
  double slack = 1;
  HD_EACH (size, hd_sizes_of(cx)->variables) slack *= (double)(*size)->var->hi / (double)(*size)->typical;
  return slack < 1 ? 1 : slack < MOST_SLACK ? (uint64_t)slack : MOST_SLACK;
}

static void place_memory(hd_context *cx, hd_pass_state *s) {
  // CUDA alone runs launches side by side. That pays while they are small, with tensors that fit in its
  // cache.
  uint64_t spare_bytes =
      s->target->api == HD_CUDA ? (uint64_t)s->target->l2_bytes / 4 * slack_of_sizes(cx) : 0;
  s->memory = hd_plan_memory(cx, s->launches, spare_bytes, (uint64_t)s->target->buffer_bytes);
}

static void share_bases(hd_context *cx, hd_pass_state *s) {
  if (s->target->buffer_bytes) place_memory(cx, s); // only tensors in one buffer can share a base
  HD_EACH (launch, s->launches) hd_share_bases(cx, *launch);
}

// Plain C has no threads, so one call runs all of the tasks.
static void loop_over_tasks(hd_context *cx, const hd_target *target, hd_launch *launch) {
  (void)target;
  hd_routine *routine = &launch->routine;
  if (routine->task) routine->body = hd_for(cx, routine->task, HD_SERIAL, routine->body);
  routine->task = hd_var(cx, "call", routine->tasks = 1);
}

static void approximate(hd_context *cx, const hd_target *target, hd_launch *launch) {
  if (hd_target_can(target, HD_HAS_APPROXIMATIONS))
    launch->routine.body = hd_approximate(cx, launch->routine.body);
}

static void legalize(hd_context *cx, const hd_target *target, hd_launch *launch) {
  launch->routine.body = hd_legalize(cx, launch->routine.body, target);
}

// ---- The way from a graph to a plan ----

// clang-format off
static const pass passes[] = {
  {HD_GRAPH_PHASE,   "prune",            ALL,        .graph = hd_graph_prune},
  {HD_GRAPH_PHASE,   "rewrite",          ALL,        .graph = hd_rewrite_graph},
  {HD_GRAPH_PHASE,   "load_rules",       ALL,        .state = load_rules},
  {HD_GRAPH_PHASE,   "narrow",           ALL,        .ruled = hd_narrow_graph}, // folded weights are rounded once
  {HD_GRAPH_PHASE,   "rewrite_narrowed", ALL,        .ruled = hd_rewrite_narrowed_graph},
  {HD_GRAPH_PHASE,   "save_variables",   ALL,        .graph = hd_save_variables}, // a rewrite would drop its copies

  {HD_NETWORK_PHASE, "match_rules",      ALL,        .state = match_rules},
  {HD_NETWORK_PHASE, "place_states",     ALL,        .network = hd_place_states}, // others follow their layouts
  {HD_NETWORK_PHASE, "choose_layouts",   ALL,        .network = hd_choose_layouts},
  {HD_NETWORK_PHASE, "choose_engines",   ALL,        .network = hd_choose_engines},
  {HD_NETWORK_PHASE, "separate_blocks",  ALL,        .network = hd_separate_blocks}, // its ports may have any layout
  {HD_NETWORK_PHASE, "fuse",             ALL,        .network = hd_fuse_nodes},
  {HD_NETWORK_PHASE, "update_in_place",  ALL,        .network = hd_update_in_place},
  {HD_NETWORK_PHASE, "assign_in_place",  ALL,        .network = hd_assign_in_place},
  {HD_NETWORK_PHASE, "assign_slots",     ALL,        .network = hd_assign_slots},

  {HD_KERNEL_PHASE,  "schedule",         ALL,        .state = schedule},
  {HD_KERNEL_PHASE,  "build_loops",      ALL,        .state = build_loops},
  {HD_KERNEL_PHASE,  "vectorize",        ALL,        .body = hd_vectorize_loops, .ensures = HD_NO_VECTORIZED_LOOPS},
  {HD_KERNEL_PHASE,  "drop_self_copies", ALL,        .body = hd_drop_self_copies}, // the lanes are known
  {HD_KERNEL_PHASE,  "unroll",           ALL,        .body = hd_unroll_loops, .ensures = HD_NO_UNROLLED_LOOPS},
  {HD_KERNEL_PHASE,  "fold_tables",      ALL,        .body = hd_fold_tables}, // their indices are constant now
  {HD_KERNEL_PHASE,  "contract",         ALL,        .body = hd_contract_products}, // tables have become products
  {HD_KERNEL_PHASE,  "drop_dead_stores", CPUS,       .body = hd_drop_dead_stores}, // GPU compilers do it themselves
  {HD_KERNEL_PHASE,  "read_ahead",       GPUS,       .body = hd_read_ahead}, // the loops that stay are known
  {HD_KERNEL_PHASE,  "swizzle",          GPUS,       .body = hd_swizzle_arrays}, // late, since it hides strides
  {HD_KERNEL_PHASE,  "separate_arrays",  GPUS,       .body = hd_separate_shared_arrays},
  {HD_KERNEL_PHASE,  "fence_barriers",   CUDA,       .body = hd_fence_barriers}, // the last barrier is in place
  {HD_KERNEL_PHASE,  "add_loader",       CUDA,       .launch = add_loader},
  {HD_KERNEL_PHASE,  "read_sizes",       ALL,        .launch = hd_read_sizes},
  {HD_KERNEL_PHASE,  "place_arrays",     ALL,        .launch = place_arrays, .ensures = HD_ARRAYS_ARE_PLACED},

  {HD_PLAN_PHASE,    "join_launches",    OPENCL_GPU, .state = join_launches},
  {HD_PLAN_PHASE,    "share_bases",      OPENCL_GPU, .state = share_bases},
  {HD_MEMORY_PHASE,  "place_memory",     ALL,        .state = place_memory},

  {HD_CODE_PHASE,    "loop_over_tasks",  PLAIN_C,    .launch = loop_over_tasks},
  {HD_CODE_PHASE,    "promote_sums",     PLAIN_C,    .body = hd_promote_sums},
  {HD_CODE_PHASE,    "approximate",      CUDA,       .launch = approximate},
  {HD_CODE_PHASE,    "legalize",         ALL,        .launch = legalize},
  {HD_CODE_PHASE,    "bound_loops",      ALL,        .body = hd_bound_loops},
};
// clang-format on

// ---- Running them ----

hd_pass_records hd_pass_records_of(hd_context *cx) {
  hd_pass_record **records = (hd_pass_record **)hd_context_passes(cx);
  if (!*records) {
    *records = HD_ARRAY(cx, hd_pass_record, HD_COUNT(passes));
    for (int i = 0; i < HD_COUNT(passes); i++)
      (*records)[i] = (hd_pass_record){passes[i].name, .phase = passes[i].phase};
  }
  return (hd_pass_records){*records, HD_COUNT(passes), HD_COUNT(passes)};
}

static unsigned kind_of(const hd_target *target) {
  if (target->api == HD_CPU) return hd_target_is_c(target) ? PLAIN_C : LLVM;
  return target->api == HD_CUDA ? CUDA : target->is_gpu ? OPENCL_GPU : OPENCL_OTHER;
}

static void run(hd_context *cx, const pass *p, hd_pass_state *s) {
  if (p->graph) p->graph(cx, s->graph);
  if (p->ruled) p->ruled(cx, s->graph, s->schedules);
  if (p->network) p->network(cx, s->network);
  if (p->state) p->state(cx, s);
  HD_EACH (each, s->launches) {
    hd_routine *routine = &(*each)->routine;
    if (routine->library_call) continue;
    if (p->body) routine->body = p->body(cx, routine->body);
    if (p->launch) p->launch(cx, s->target, *each);
  }
}

// The arrays of a streamed loop's ring are allocated only when its loader is added.
static void check_launch(hd_context *cx, const hd_launch *launch, unsigned ensured) {
  hd_routine routine = launch->routine;
  const hd_ring *ring = launch->nester ? launch->nester->ring : NULL;
  if (ring) {
    routine.body =
        hd_allocate(cx, ring->full, hd_allocate(cx, ring->free, hd_allocate(cx, ring->place, routine.body)));
    HD_EACH (stage, ring->stages) routine.body = hd_allocate(cx, (*stage)->storage.array, routine.body);
  }
  hd_check_routine(cx, &routine, ensured);
}

static void check(hd_context *cx, const pass *p, const hd_pass_state *s, unsigned ensured) {
  hd_subject_push(cx, hd_format(cx, "internal error after the pass '%s'", p->name));
  if (p->phase <= HD_NETWORK_PHASE) hd_check_graph(cx, s->graph);
  if (p->phase == HD_NETWORK_PHASE) hd_check_network(cx, s->network);
  HD_EACH (launch, s->launches) check_launch(cx, *launch, ensured);
  hd_subject_pop(cx);
}

void hd_run_passes(hd_context *cx, hd_phase phase, hd_pass_state *state) {
  const char *wish = hd_environment("HEDDLE_CHECK_PASSES");
  bool checks = wish && strcmp(wish, "0") != 0;
  hd_pass_record *records = hd_pass_records_of(cx).items;
  unsigned ensured = 0;
  for (int i = 0; i < HD_COUNT(passes); i++) {
    const pass *p = &passes[i];
    ensured |= p->ensures;
    if (p->phase != phase || !(p->targets & kind_of(state->target))) continue;
    double start_ms = hd_now_ms();
    run(cx, p, state);
    records[i].ms += hd_now_ms() - start_ms;
    records[i].has_run = true;
    if (checks) check(cx, p, state, ensured);
    if (records[i].watch) records[i].watch(cx, state, records[i].watcher);
  }
}

hd_unit *hd_translate(hd_context *cx, const hd_target *target, const hd_routine *routine, const char *entry) {
  hd_launch *copy = HD_COPY(cx, hd_launch, &(hd_launch){.routine = *routine}, 1);
  hd_run_passes(cx, HD_CODE_PHASE, &(hd_pass_state){target, .launches = {&copy, 1, 1}});
  return hd_unit_create(cx, target, &copy->routine, entry);
}
