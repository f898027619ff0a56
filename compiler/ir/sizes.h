// Sizes that vary from run to run.
//
// Such a size is an index variable with a range, or an expression of those. Its upper bound is its capacity,
// from which storage, strides and tiles follow. Its value in a run is its live size.
//
// Shapes and attributes are lists of int64_t, so a size travels there as a handle: a number that stands for
// its expression, as in PyTorch's SymInt. Equal expressions have one handle, so sizes can be copied and
// compared for equality as they are. All other arithmetic on an int64_t that is called a size goes through
// the functions here, which take plain numbers too.
#ifndef HEDDLE_IR_SIZES_H
#define HEDDLE_IR_SIZES_H

#include "compiler/ir/expr.h"

typedef struct {
  hd_expr var;
  int number;        // in order of creation
  const char *cause; // if not NULL, why the model must be imported again with this size fixed
  int64_t typical;   // the value that schedules should suit best; at first, its most
  void *memory;      // for lowering: the word from which kernels read it
  // Both are NULL for the size of an input's axis.
  const char *counted_by; // the layer whose kernel writes its word; see graph/counts.h
  hd_expr definition;     // how the runtime computes it; see graph/real_sizes.h
  int64_t narrowed;       // 0, or what stands for it in the graph; see import/narrow_sizes.h
} hd_size_variable;

// What must hold of the sizes for a plan to be right.
typedef struct {
  hd_expr test;
  const char *message;
} hd_size_condition;

// What a layer counted in a run.
typedef struct {
  const char *layer; // NULL once it has been used
  int64_t value;
} hd_known_count;

typedef struct {
  HD_VECTOR(hd_size_variable *) variables;
  HD_VECTOR(hd_size_condition) conditions;
  hd_exprs by_handle;
  hd_map handles, variable_of, is_required; // these three are by expression
  hd_map of_reals;                          // from a float to the index that it rounds to
  int counts;                               // of the variables that kernels write
  HD_VECTOR(hd_known_count) known_counts;   // see hd_fix_counts
  int room_level, first_guess;              // see graph/room.h
  bool counts_inputs;                       // even a few integers are data; see driver/pinning.h
} hd_sizes;

// The context's own. Clearing it forgets every size, for another attempt.
hd_sizes *hd_sizes_of(hd_context *cx);

// A new size from `least` to `most`. If those are equal, it is that number.
int64_t hd_size_create(hd_context *cx, const char *name, int64_t least, int64_t most);
// NULL unless `e` is the variable of such a size.
hd_size_variable *hd_size_variable_of(hd_context *cx, hd_expr e);

// The variables in `e` that kernels write.
hd_exprs hd_counts_in(hd_context *cx, hd_expr e);
bool hd_any_is_counted(hd_context *cx, const int64_t *sizes, int count);

// ---- Handles ----

bool hd_is_live(hd_context *cx, int64_t size);
bool hd_any_is_live(hd_context *cx, const int64_t *sizes, int count);
// Whether `e` depends on sizes, and on nothing else.
bool hd_is_size(hd_expr e);
hd_expr hd_size_expr(hd_context *cx, int64_t size);
// The inverse, for an index that is a constant or a size.
int64_t hd_size_from(hd_context *cx, hd_expr e);
int64_t hd_capacity(hd_context *cx, int64_t size);
int64_t hd_least_size(hd_context *cx, int64_t size);
// Its value when each variable has its typical one, and at least 1 unless its capacity is less.
int64_t hd_typical_size(hd_context *cx, int64_t size);

// "3", "tokens + 1"; and "[3, tokens + 1]".
const char *hd_size_text(hd_context *cx, int64_t size);
const char *hd_sizes_text(hd_context *cx, const int64_t *sizes, int count);

// ---- Arithmetic. Division rounds down. ----

// `kind` is ADD, SUB, MUL, DIV, MOD, MIN or MAX.
int64_t hd_size_apply(hd_context *cx, hd_expr_kind kind, int64_t a, int64_t b);
int64_t hd_size_ceil_divide(hd_context *cx, int64_t a, int64_t b);
// INT64_MAX if the capacities' product overflows.
int64_t hd_size_product(hd_context *cx, const int64_t *sizes, int count);
// `kind` is LT, LE or EQ. The result is a constant where the ranges decide it.
hd_expr hd_size_compare(hd_context *cx, hd_expr_kind kind, int64_t a, int64_t b);

// A size or constant that `index` does not pass, upward or downward, while each of its variables is within
// its live size. NULL if there is none.
hd_expr hd_live_bound(hd_context *cx, hd_expr index, bool is_upper);

// ---- Arrays ----

// An axis of an array in memory, and a place along it. The extent and the stride may be live sizes.
typedef struct {
  int64_t extent, stride;
  hd_expr at;
} hd_strided_axis;

typedef HD_VECTOR(hd_strided_axis) hd_strided_axes;

// Sets the strides of an array in the arena, given its axes' extents, outermost first. Its lines are as long
// as their capacity, so that vectors stay aligned. Beyond those it is dense at the live sizes, so that a
// fusion of its axes is one evenly spaced axis again.
void hd_set_tight_strides(hd_context *cx, hd_strided_axes axes);
// Makes one axis of each dense run whose places were unravelled from one position, which spares an address
// its divisions by live sizes. The axes are outermost first.
hd_strided_axes hd_join_unravelled(hd_context *cx, hd_strided_axes axes);
// The element at those places, and whether they are within the live extents, or else within the capacities.
hd_expr hd_strided_index(hd_context *cx, hd_strided_axes axes);
hd_expr hd_within_axes(hd_context *cx, hd_strided_axes axes, bool is_live);

// ---- What a plan assumes ----

// Makes `test` a condition of the plan, unless it always holds. Gives false if it never does.
bool hd_require_of_sizes(hd_context *cx, hd_expr test, const char *message);
// The same for a == b. Plain numbers are just compared.
bool hd_require_equal_sizes(hd_context *cx, int64_t a, int64_t b);
// Makes `*size` what broadcasting it with `other` gives. A live size is never stretched, even when it is 1.
bool hd_broadcast_size(hd_context *cx, int64_t *size, int64_t other);

// For what needs a plain number: marks the variables in `e` with `cause`, and raises HD_UNSUPPORTED.
_Noreturn void hd_pin_sizes_in(hd_context *cx, hd_expr e, const char *cause);
// Does so for those of `sizes` that are live, and returns if none is.
void hd_need_fixed_sizes(hd_context *cx, const int64_t *sizes, int count, const char *cause);

#endif
