#include "compiler/graph/twins.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/schedule/recipe.h"

static bool has_own_rule(const hd_schedules *schedules, const hd_node *node) {
  HD_EACH (rule, schedules->rules)
    if ((*rule)->layer && node->name && strcmp((*rule)->layer, node->name) == 0) return true;
  return false;
}

// Exporters write a number anew for each use, so numbers go by their bits.
static void describe_operand(hd_text *text, hd_value *value) {
  if (!value->is_constant || hd_shape_elements(&value->shape) != 1) {
    hd_text_add(text, " %p", (void *)value);
    return;
  }
  unsigned long long bits = 0;
  memcpy(&bits, hd_value_data(text->cx, value), hd_dtype_size(value->type));
  hd_text_add(text, " %d:%d:%llx", value->type, value->shape.rank, bits);
}

static const char *describe(hd_context *cx, const hd_node *node) {
  hd_text text = {.cx = cx};
  hd_text_add(&text, "%p %d %d %d %d", (const void *)node->op, node->block, node->engine,
              node->definition->keeps_f32, node->outputs.items[0]->type);
  HD_EACH (input, node->inputs) describe_operand(&text, *input);
  HD_EACH (attribute, node->attributes)
    hd_text_add(&text, " %s=%s", attribute->name, hd_constant_print(cx, attribute->value));
  return hd_text_string(&text);
}

const hd_node *hd_earlier_twin(hd_context *cx, const hd_schedules *schedules, hd_map *seen,
                               const hd_node *node) {
  if (node->outputs.count != 1 || node->outputs.items[0]->variable || has_own_rule(schedules, node))
    return NULL;
  const char *description = describe(cx, node);
  const hd_node *twin = hd_map_get(seen, description);
  if (!twin) hd_map_put(cx, seen, description, node);
  return twin;
}
