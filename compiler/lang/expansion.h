// The state of expanding one use of an op, which the files named below share.
#ifndef HEDDLE_LANG_EXPANSION_H
#define HEDDLE_LANG_EXPANSION_H

#include "compiler/lang/evaluate.h"
#include "compiler/lang/op_file.h"

// An index as written, and the axes that it stands for.
typedef struct {
  const char *name;
  int first, count;
  bool is_list;
} hd_index_name;

// A domain, with the names by which expressions reach its variables.
typedef struct {
  hd_domain domain;
  HD_VECTOR(hd_index_name) names;
} hd_indices;

// What a name in an op's body can be read as.
typedef struct {
  const char *name;
  hd_func *func;
  bool is_firm;  // as in hd_term
  bool is_stage; // written in this op as name[indices] = value. The rest is for these alone.
  bool is_read;
  hd_indices indices;
  hd_term value;
  int reductions; // made for it so far
} hd_tensor_name;

typedef struct hd_expansion {
  hd_scope scope; // with no locals and no extension
  const hd_library *library;
  const hd_chooser *chooser;
  struct hd_expansion *caller;
  hd_instance *instance;
  hd_func *const *arguments;
  hd_map tensors;        // from names to hd_tensor_name
  hd_map unnamed_calls;  // from ops to counts
  hd_dtype float_type;   // of the first float argument, or f32
  bool has_chosen;       // whether the chooser was asked; these two hold its answer
  const char *algorithm; // or NULL
  hd_location chosen_at;
  const hd_dtype *result_types; // see hd_instantiate_as
} hd_expansion;

// Where an expression of an op stands. Every scope that has the extension below is the start of one of these.
typedef struct {
  hd_scope scope;
  hd_expansion *expansion;
  hd_tensor_name *holder; // the stage being defined, or NULL
  hd_domain around;     // its axes, then the steps of any updates and reductions that enclose the expression
  const hd_op *formula; // the elementwise op that it is inside, where the caller's tensors are out of sight
  bool is_probe;        // the holder's reads of itself give its first value
  struct hd_stepwise *stepwise; // in the body of a `for` that has a `while`; else NULL
} hd_site;

// ---- instantiate.c ----

// Raises a message about the layer, followed by the op, its arguments and `where`.
_Noreturn void hd_refuse_layer(const hd_expansion *expansion, hd_location where, const char *message);
void hd_add_stage(hd_expansion *expansion, const char *name, hd_func *func);
// Whether `syntax` is a call of an op on whole tensors.
bool hd_is_op_call(const hd_expansion *expansion, const hd_syntax *syntax);
// Expands such a call, which must have `count` results. `name` may be NULL.
hd_tensor_name *hd_call_op(hd_expansion *expansion, const hd_syntax *call, const char *name, int count);
// The arguments that a call gives by name. The others, which must be as many as the op has tensors, come
// first.
hd_bindings hd_call_attributes(const hd_scope *scope, const hd_syntax *call, const hd_op *op);

// ---- signature.c ----

// Checks `given` against the op's attributes, and binds them and the defaults that need no size.
void hd_bind_attributes(const hd_scope *scope, const hd_op *op, const hd_bindings *given, hd_location where,
                        hd_bindings *bindings);
// Binds the remaining defaults. The scope must see `bindings`.
void hd_bind_defaults(const hd_scope *scope, const hd_op *op, hd_bindings *bindings);
// Binds the sizes, and returns a domain for each argument with the parameter's groups.
hd_domain *hd_match_inputs(hd_expansion *expansion);
hd_domain hd_match_output(hd_expansion *expansion, const hd_parameter *output, const hd_func *func);
// The shape that NumPy's rules give, as one group called `i`.
hd_domain hd_broadcast_domain(const hd_expansion *expansion, hd_location where, hd_func *const *funcs,
                              int count);
// "f32[1, 3]"
const char *hd_func_shape_print(hd_context *cx, const hd_func *func);

// ---- indices.c ----

// Adds a group of new variables: NAME, or NAME0, NAME1 and so on for a list.
void hd_domain_add_group(hd_context *cx, hd_domain *domain, const char *name, const int64_t *extents,
                         int count, bool is_list);
hd_domain hd_domain_join(hd_context *cx, const hd_domain *a, const hd_domain *b);
// Raises if the domain has too many axes or points.
void hd_domain_check(const hd_expansion *expansion, hd_location where, const hd_domain *domain);
// Reads entries such as `n, (p, q), j < 2 * I`. Negative extents of steps count as 0.
hd_indices hd_indices_declare(const hd_site *site, const hd_syntax *const *entries, int count,
                              bool are_steps);
// Makes one index visible at the site.
void hd_site_name(hd_site *site, const hd_indices *indices, const hd_index_name *name);
// A site inside `outer`, where all of `indices` are visible and vary.
hd_site hd_site_enter(const hd_site *outer, const hd_indices *indices);

// ---- stage.c ----

// A site outside every stage.
hd_site hd_site_of(hd_expansion *expansion);
hd_tensor_name *hd_find_tensor(const hd_expansion *expansion, const char *name);
// Raises if the name is taken.
void hd_add_tensor(hd_expansion *expansion, hd_location where, hd_tensor_name *tensor);
// A PURE func over `axes` that only reads `source`, converted to `type`.
hd_func *hd_func_wrap(hd_context *cx, const char *name, hd_dtype type, hd_domain axes, hd_func *source);
// The type that holds the term in a func.
hd_dtype hd_storage_type(const hd_scope *scope, hd_term term);
// An index for each axis of the tensor, not yet checked against its extents.
hd_expr *hd_evaluate_subscripts(const hd_site *site, hd_location where, const hd_tensor_name *tensor,
                                const hd_syntax *const *items, int count);
void hd_define_stage(hd_expansion *expansion, const hd_statement *statement);
// The func of an hd_limit.
hd_func *hd_define_faults(hd_expansion *expansion, const hd_statement *limit);
void hd_define_table(hd_expansion *expansion, const hd_statement *statement);
// A stage that applies an elementwise op to whole tensors.
hd_tensor_name *hd_define_elementwise(hd_expansion *expansion, const hd_op *op, hd_location where,
                                      const char *name, hd_tensor_name *const *arguments,
                                      const hd_bindings *attributes);

// Makes a stage of a reduction over `steps` at the site, with `body` as its term, and returns it. The caller
// sets its combiner.
hd_func *hd_add_reduction(const hd_site *site, hd_location where, int number, const hd_domain *steps,
                          hd_dtype type, hd_expr body);
// Whether `body` reads the stage that is being updated.
bool hd_reads_holder(const hd_site *site, hd_expr body);

// ---- reducer.c ----

// A use of a declared reduction, as a tuple.
hd_expr hd_evaluate_declared_reduction(const hd_site *site, const hd_syntax *use);
// `tuple` is a call.
hd_term hd_pick_member(const hd_site *site, hd_location where, hd_expr tuple, const char *name);
// Raises if the func holds tuples, where single values are needed.
void hd_need_single_values(hd_context *cx, hd_location where, const hd_func *func);

// ---- update.c ----

// The reduction as a stage that is computed before each step, or NULL if the site allows none.
hd_func *hd_add_stepwise_reduction(const hd_site *site, hd_location where, int number, const hd_domain *steps,
                                   hd_expr body);
void hd_define_updates(hd_expansion *expansion, const hd_statement *loop);

#endif
