// A kernel's stages, and what its schedule has said about each.
#ifndef HEDDLE_SCHEDULE_STAGE_H
#define HEDDLE_SCHEDULE_STAGE_H

#include "compiler/ir/func.h"
#include "compiler/ir/stmt.h"
#include "compiler/lang/schedule_file.h"
#include "runtime/plan.h"

// ---- Memory that outlives a launch ----

typedef struct {
  hd_dtype type;
  int64_t elements, alignment; // the alignment is in bytes
  hd_plan_argument place;      // the offset is set once the whole plan is known
  hd_func *contents;           // of weights: what to fill them with
  // If not NULL, this is a word that takes only values other than 0, each of which is an error; see hd_plan.
  const char *fault_message;
  bool starts_unset;        // a loop writes it bit by bit, and nothing need come before that
  bool is_read_by_step;     // a condition or a trip count, which lies among those words too
  bool is_written_in_parts; // as a concatenation is: each element once, by one of several launches
} hd_memory;

// Where a tensor lies: element i is at offset + the sum of strides[axis] * i[axis].
typedef struct {
  hd_memory *memory;
  int64_t offset;
  int64_t *strides;
  // These are for sizes that vary, and else NULL. A caller's tensor is dense at its live shape, so it has
  // these strides, which may be live sizes, and no memory beyond. So has one in the arena, but with the
  // memory for its capacities. A part of a concatenation may start at a live size.
  int64_t *live_strides;
  hd_expr live_offset; // added to `offset`
} hd_slot;

// Memory in the arena, or among the weights if it has `contents`.
hd_memory *hd_memory_create(hd_context *cx, hd_dtype type, int64_t elements, hd_func *contents);
// A dense slot. `order` lists the axes, outermost first; NULL is the tensor's own order.
hd_slot *hd_slot_create(hd_context *cx, hd_memory *memory, const int64_t *extents, const int *order,
                        int rank);
// Makes it dense at `sizes`, some of which are live, in that same order.
void hd_slot_tighten(hd_context *cx, hd_slot *slot, const int64_t *sizes, const int *order, int rank);
// The slot of the part that begins at `start` along `axis`, which may be a live size.
hd_slot *hd_slot_from(hd_context *cx, const hd_slot *whole, int axis, int64_t start);
// Of a slot that has no live strides and no live offset.
hd_expr hd_slot_index(hd_context *cx, const hd_slot *slot, const hd_expr *indices, int rank);

// ---- Loops ----

// A stage starts with a loop for each axis and each step. Splitting and fusing turn loops into others, and
// the loops that are left are its nest. Extents are not known until lowering has found the stage's region.
typedef struct hd_loop {
  const char *name;
  struct hd_stage *stage;
  bool is_step;
  int axis; // of the func's axes or steps, for a loop that the stage started with; else -1
  struct hd_relation *origin, *fate; // what made it, and what took it; either may be NULL
  hd_loop_kind kind;
  bool is_partitioned;
  const struct hd_intrinsic *intrinsic; // that replaces this loop and those inside it
  hd_location where;                    // the directive that last said something of it
} hd_loop;

typedef HD_VECTOR(hd_loop *) hd_loops;

// A split of from[0] into to[0] * factor + to[1], or a fusion of `from`, outermost first, into to[0].
typedef struct hd_relation {
  hd_loops from, to;
  int64_t factor;     // 0 for a fusion
  bool is_coordinate; // a fusion of whole axes, whose region is found as one range
  // If not 0, a split of a live size is balanced: to[0] has a multiple of `parts` iterations, and the factor
  // shrinks to the least multiple of `grain` that will do.
  int64_t parts, grain;
} hd_relation;

typedef struct {
  const char *name;
  hd_loops loops; // outermost first
  bool is_step;
} hd_loop_name;

// ---- Stages ----

typedef enum { HD_UNPLACED, HD_INLINE, HD_ROOT, HD_INSIDE } hd_placement;

typedef struct {
  hd_loop *loop;
  int64_t padding, multiple, fold; // each 0 if not asked for
  hd_location where;
} hd_storage_option;

typedef struct {
  struct hd_stage *producer;
  hd_loop *loop;
  int64_t distance;
  hd_location where;
} hd_prefetch;

typedef struct hd_stage {
  hd_func *func;
  const char *path; // as messages name it
  bool is_output, is_constant;
  bool overlaps; // as a routine's

  hd_loops roots; // one for each axis and step, in order. An ordered stage's bound axes are in no nest.
  hd_loops nest;  // outermost first
  HD_VECTOR(hd_relation *) relations;
  HD_VECTOR(hd_loop_name) names; // a later one hides an earlier
  bool has_loop_schedule;        // loops were reordered, marked or computed at, and not merely split

  int resident;         // as a routine's
  const char *on_trial; // these two are for misfits.h
  struct hd_misfits *misfits;

  hd_placement placement;
  hd_loop *compute_at, *store_at; // for HD_INSIDE; store_at may be NULL
  hd_location where;              // the directive that last placed it, else its first, else its definition
  bool is_distributed;
  bool may_flush;  // as an array's
  hd_loop *copies; // see hd_add_copies; or NULL
  bool has_space;
  hd_space space;
  int pipeline_depth;
  bool is_streamed;                         // its pipeline is the copy engine's, where that can be
  hd_location must_distribute, must_stream; // of those directives, unless they may fall back
  bool is_swizzled;
  bool is_tf32;           // its values are rounded to 11 significant bits
  bool is_zero_outside;   // its region holds zeros where it leaves the func's extents
  hd_loops storage_order; // outermost first; what is not listed lies outside these
  HD_VECTOR(hd_storage_option) storage_options;
  HD_VECTOR(hd_prefetch) prefetches;

  // A stage that took over its only consumer computes that one's values, and stores them at `result_indices`,
  // a function of its own axes, where `result_guard` holds. Else `result` is the stage itself.
  struct hd_stage *result;
  hd_expr *result_indices, result_guard;
} hd_stage;

typedef HD_VECTOR(hd_stage *) hd_stages;

typedef struct {
  const hd_rule *rule;
  const hd_stage *stage; // the one that a generic rule saw; else NULL
} hd_applied_rule;

typedef struct {
  const hd_target *target;
  hd_stages stages; // after hd_place_stages: those with loops of their own, producers first
  hd_map stage_of;  // from funcs. A func that is absent is read from a slot, or is a constant of the model.
  hd_map slot_of;   // from the funcs of its inputs and outputs
  hd_map *weights;  // from constant funcs to their slots, shared by all of a plan's kernels
  HD_VECTOR(hd_applied_rule) rules; // callees first
  bool may_flush;                   // as a routine's
  const char *on_trial;             // these two are for misfits.h
  struct hd_misfits *misfits;
} hd_kernel;

// Adds a stage for `func`, whose producers have theirs already.
hd_stage *hd_stage_create(hd_context *cx, hd_kernel *kernel, hd_func *func, const char *path);
// The slot of a func that is no stage. A constant gets one among the weights at the first call.
hd_slot *hd_kernel_slot(hd_context *cx, hd_kernel *kernel, hd_func *func);
// Applies a rewriter to the whole of a func's definition.
void hd_rewrite_func(hd_context *cx, hd_rewriter *rewriter, hd_func *func);
// The reduction that a pure stage reads, if it reads exactly one; else NULL.
hd_stage *hd_stage_reduction(hd_context *cx, const hd_kernel *kernel, const hd_stage *stage);
// Whether an ordered stage's updates leave this axis independent. True for every axis of other stages.
bool hd_axis_is_free(const hd_func *func, int axis);

// ---- Changing a nest. Each of these raises at `where` if it cannot apply. ----

void hd_name_loops(hd_context *cx, hd_stage *stage, const char *name, hd_loops loops, bool is_step);
// NULL when the stage never had such a name.
const hd_loop_name *hd_find_loops(const hd_stage *stage, const char *name);
// Its loops' names, innermost first, for messages.
const char *hd_list_loops(hd_context *cx, const hd_stage *stage);
// The place of `loop` in its stage's nest. Raises if it has been split or fused.
int hd_loop_depth(hd_context *cx, const hd_loop *loop, hd_location where);

// One loop for all of `members`, which are outermost first and may be none.
hd_loop *hd_fuse(hd_context *cx, hd_stage *stage, hd_loop_name members, const char *name, hd_location where);
// The parts are the relation's `to`.
hd_relation *hd_split(hd_context *cx, hd_loop *loop, const char *outer, const char *inner, int64_t factor,
                      hd_location where);
// Puts `loops`, outermost first, into the places that they hold between them.
void hd_reorder(hd_context *cx, hd_stage *stage, hd_loops loops, hd_location where);
void hd_mark(hd_context *cx, hd_loop *loop, hd_loop_kind kind, hd_location where);
// Shares the stage's axes, but for its block loops, out among a block's threads, `width` neighbours at a
// time.
void hd_make_cooperative(hd_context *cx, hd_stage *stage, int64_t width, hd_location where);
// Adds an innermost thread loop that moves along no axis, so that `count` neighbours compute each element.
void hd_add_copies(hd_context *cx, hd_stage *stage, int64_t count, hd_location where);

// Makes a reduction combine partial results, one for each value of the loops in `kept`. Returns the stage of
// partial results, whose own reduction takes over the other steps.
hd_stage *hd_rfactor(hd_context *cx, hd_kernel *kernel, hd_stage *stage, hd_loop_name kept, const char *name,
                     hd_location where);
// A new stage that copies `stage`, and that its consumers read instead. With `widens`, 16-bit floats become
// f32.
hd_stage *hd_stage_copy(hd_context *cx, hd_kernel *kernel, hd_stage *stage, const char *name, bool widens,
                        hd_location where);

#endif
