#include "compiler/driver/steps.h"

#include "compiler/graph/flow.h"
#include "compiler/ir/scalar.h"

void hd_place_word(hd_context *cx, hd_memory *memory, const char *message, hd_word_messages *words) {
  memory->place = (hd_plan_argument){HD_REGION_FAULTS, 0, (uint64_t)words->count * sizeof(int64_t)};
  HD_PUSH(cx, *words, message);
}

static hd_plan_operand operand_of(hd_context *cx, hd_network *network, hd_value *value,
                                  hd_word_messages *words, hd_formula_table *formulas) {
  if (!value) return (hd_plan_operand){0};
  if (value->is_constant)
    return (hd_plan_operand){HD_OPERAND_CONSTANT,
                             hd_scalar_read(value->type, hd_value_data(cx, value), 0).integer};
  if (!value->variable)
    return (hd_plan_operand){HD_OPERAND_FORMULA, hd_formula_for(cx, formulas, hd_flow_formula(cx, value))};
  hd_place_word(cx, hd_facts_of_value(cx, network, value)->slot->memory, "", words);
  return (hd_plan_operand){HD_OPERAND_WORD, words->count - 1};
}

hd_plan_steps hd_plan_steps_of(hd_context *cx, hd_network *network, hd_launches launches,
                               hd_word_messages *words, hd_formula_table *formulas) {
  hd_plan_steps steps = {0};
  int launch = 0;
  HD_EACH (step, network->graph->steps) {
    while (launch < launches.count && launches.items[launch]->block <= step->block) launch++;
    hd_plan_step planned = {step->kind, (uint32_t)launch, .partner = (uint32_t)step->partner};
    planned.condition = operand_of(cx, network, step->condition, words, formulas);
    planned.trips = operand_of(cx, network, step->trips, words, formulas);
    HD_PUSH(cx, steps, planned);
  }
  return steps;
}
