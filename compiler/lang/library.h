// What op files declare, taken together: ops, rewrites and roles. op.h has the calls that most code needs.
#ifndef HEDDLE_LANG_LIBRARY_H
#define HEDDLE_LANG_LIBRARY_H

#include "compiler/lang/op_file.h"
#include "compiler/lang/rewrite_file.h"

// A new library with the declarations of `base`, which must outlive it, and then those of `file`.
hd_library *hd_library_extend(hd_context *cx, const hd_library *base, const hd_source *file);

// Every op of the library, in the order in which their names first appeared.
const hd_op *const *hd_library_ops(const hd_library *library, int *out_count);
// Every rewrite, likewise.
const hd_graph_rewrite *const *hd_library_rewrites(const hd_library *library, int *out_count);

// Whether the op has a built-in op's definition, and so has each op that the definition calls.
bool hd_has_built_in_meaning(const hd_library *library, const hd_op *op);
// Whether none of the ops that an expression calls is a built-in one whose meaning a user has changed.
bool hd_calls_keep_meaning(const hd_library *library, const hd_syntax *syntax);

// The ops that the compiler applies of its own accord. An op file gives each with `role NAME = OP`.
#define HD_ROLE_COUNT "count"     // clamps one integer to `least` and `most`, as an i32
#define HD_ROLE_COPY "copy"       // (x)
#define HD_ROLE_CONVERT "convert" // (x; to)
#define HD_ROLE_PERMUTE "permute" // (x; order, inverse)

// The built-in op with that role, even if a user's op has taken its name.
const hd_op *hd_op_for_role(const hd_library *library, const char *role);

// The declaration that a use means, or NULL. A built-in file keeps its own, whatever the user declares.
const hd_op *hd_library_find_reduction(const hd_library *library, const hd_syntax *use);

#endif
