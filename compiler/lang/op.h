// Op files: parsing them, and expanding an op into funcs for given shapes. docs/ops.md has the language.
#ifndef HEDDLE_LANG_OP_H
#define HEDDLE_LANG_OP_H

#include "compiler/ir/func.h"
#include "compiler/lang/syntax.h"

typedef struct hd_op hd_op;
typedef struct hd_library hd_library;

// The built-in ops, then the user's files in order. A later op replaces an earlier one of its name.
hd_library *hd_library_create(hd_context *cx, const hd_source *user_files, int count);
// NULL when absent.
const hd_op *hd_library_find(const hd_library *library, const char *name);

const char *hd_op_name(const hd_op *op);
// Text that parses back to the same op.
const char *hd_op_print(hd_context *cx, const hd_op *op);

typedef struct {
  const char *name;
  hd_func *func;
} hd_named_stage;

// A `require` of a tensor's elements, which only a run can test unless they are constant.
typedef struct {
  hd_func *faults; // i64, and 0 for each element that is in range; for the others, see hd_fault_value
  const char *message;
} hd_limit;

// One use of an op.
typedef struct hd_instance {
  const hd_op *op;
  const char *name; // what its caller's schedule calls it: the name that it was assigned to, else the op's
  struct hd_instance *parent;
  HD_VECTOR(struct hd_instance *) children; // the ops that it calls, those written in one line apart

  // Sizes, attributes, `type` (that of its first tensor), and what its body defined.
  hd_bindings bindings;

  // For each tensor parameter, a PURE func that only reads the argument. Its groups are named for the
  // parameter's sizes, in lower case. The body reads these, so that a schedule can stage them.
  HD_VECTOR(hd_named_stage) inputs;
  HD_VECTOR(hd_named_stage) outputs; // PURE or ORDERED

  // Inputs, outputs and all between. A reduction in stage `y` is a REDUCE func with y's axes and groups,
  // which y reads at its own indices; its name is `y.acc`, the next one's `y.acc2`, and so on. Each `steps`
  // group is named as its variable was written.
  HD_VECTOR(hd_named_stage) stages;

  HD_VECTOR(hd_limit) limits; // those of the ops that it calls too, and none in their instances

  bool keeps_f32;       // a rule exempts its layer from the precision asked for
  hd_bindings settings; // what the chooser asks of its algorithm, in place of the defaults
  const void *rule;     // for the chooser's own use
} hd_instance;

// Called once for each instance, callers first, when all that stands before its algorithms has been expanded.
// (For an op with none: before its first stage that calls an op, else at its end.) It returns the name of the
// algorithm to use and where that was asked for, or NULL for the definition.
typedef struct {
  const char *(*choose)(hd_context *cx, hd_instance *instance, void *state, hd_location *out_where);
  void *state;
} hd_chooser;

// `chooser` may be NULL. Attributes are given by name. Shapes that do not fit raise an error that shows them.
hd_instance *hd_instantiate(hd_context *cx, const hd_library *library, const hd_op *op,
                            hd_func *const *inputs, int input_count, const hd_bindings *attributes,
                            const hd_chooser *chooser);

// As a result's type: the one that it is computed in.
#define HD_UNROUNDED ((hd_dtype)(HD_INDEX + 1))
// Likewise, with each result converted once, to `result_types[i]`. NULL leaves the types to the op.
hd_instance *hd_instantiate_as(hd_context *cx, const hd_library *library, const hd_op *op,
                               hd_func *const *inputs, int input_count, const hd_bindings *attributes,
                               const hd_chooser *chooser, const hd_dtype *result_types);

#endif
