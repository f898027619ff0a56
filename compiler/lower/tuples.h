// Stages of tuples, which declared reductions make. Each member has an array of its own.
//
// A member may be the same all along an axis, as a row's peak is for each of attention's columns. Where that
// axis is a plain loop inside the steps, one element serves for all of it, and changes after its last use:
//
//   for j { for n { peak[n], sum[n] = f(peak[n], sum[n], p[j], s[j, n]) } }
//   =>  for j { for n { next, sum[n] = f(peak[0], sum[n], p[j], s[j, n]); if n is the last { peak[0] = next }
//   } }
#ifndef HEDDLE_LOWER_TUPLES_H
#define HEDDLE_LOWER_TUPLES_H

#include "compiler/lower/frame.h"

// Gives each member a memory or an array like the one that the storage has.
void hd_store_members(hd_context *cx, const hd_func *func, hd_storage *storage);
void hd_find_uniform_members(hd_context *cx, hd_frame *frame);

// The rest also take stages of single values, as member 0.

// As hd_storage_index.
hd_expr hd_member_index(hd_context *cx, const hd_storage *storage, int member, const hd_expr *positions,
                        hd_expr *out_inside);
// Whether the frame's loops are done with the member's element for this step.
hd_expr hd_is_last_use(hd_context *cx, const hd_frame *frame, int member);

// As hd_assign, for all members at once. `to` and `value` are of `func`'s kind.
hd_stmt hd_assign_members(hd_context *cx, const hd_func *func, hd_expr to, hd_expr value);

// What makes assignments simultaneous: a private copy of `value`, whose store is added to `saves`; and those
// stores, followed by `rest`.
hd_expr hd_saved(hd_context *cx, hd_expr value, hd_stmts *saves);
hd_stmt hd_after_saves(hd_context *cx, hd_stmts saves, hd_stmt rest);

#endif
