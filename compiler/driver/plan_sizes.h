// The part of a plan that tells the runtime about sizes which vary.
#ifndef HEDDLE_DRIVER_PLAN_SIZES_H
#define HEDDLE_DRIVER_PLAN_SIZES_H

#include "compiler/ir/sizes.h"
#include "runtime/plan.h"

// Start with all zero.
typedef struct {
  HD_VECTOR(hd_plan_formula) formulas;
  hd_map numbers; // by expression
} hd_formula_table;

// The number of the formula for a size, a test of sizes or a constant. 0 for NULL.
uint32_t hd_formula_for(hd_context *cx, hd_formula_table *table, hd_expr e);
// Likewise for a size, or 0 for a plain number.
uint32_t hd_formula_if_live(hd_context *cx, hd_formula_table *table, int64_t size);

// A routine's maps, whose extents and strides may be live sizes, with capacities and formulas in their place.
const hd_plan_map *hd_maps_with_formulas(hd_context *cx, hd_formula_table *table, const hd_plan_map *maps,
                                         int count);

// Completes a plan whose ports' shapes still hold live sizes: gives those their capacities and formulas, and
// the plan its sizes, its conditions and all of the table's formulas.
void hd_add_sizes(hd_context *cx, hd_formula_table *table, hd_plan *plan);

#endif
