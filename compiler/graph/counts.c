#include "compiler/graph/counts.h"

#include "compiler/graph/flow.h"
#include "compiler/ir/scalar.h"
#include "compiler/lang/library.h"

#include <string.h>

int64_t hd_graph_new_count(hd_context *cx, const char *layer, int64_t least, int64_t most) {
  hd_sizes *sizes = hd_sizes_of(cx);
  int64_t size = hd_size_create(cx, hd_format(cx, "count%d", ++sizes->counts), least, most);
  hd_size_variable_of(cx, hd_size_expr(cx, size))->counted_by = layer ? layer : "";
  return size;
}

hd_value *hd_graph_set_count(hd_context *cx, hd_graph *graph, const char *layer, int64_t size, hd_value *word,
                             hd_value *value) {
  hd_expr var = hd_size_expr(cx, size);
  hd_bindings range = {0};
  HD_PUSH(cx, range, (hd_binding){"least", hd_constant_integer(cx, var->lo)});
  HD_PUSH(cx, range, (hd_binding){"most", hd_constant_integer(cx, var->hi)});
  word = hd_flow_assign(cx, graph, layer, word, hd_op_for_role(graph->library, HD_ROLE_COUNT), value, &range);
  word->count = size;
  return word;
}

static int64_t clamp(int64_t count, int64_t least, int64_t most) {
  return count < least ? least : count > most ? most : count;
}

int64_t hd_graph_count(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value, int64_t least,
                       int64_t most) {
  if (least >= most) return least;
  if (value->is_constant)
    return clamp(hd_scalar_read(value->type, hd_value_data(cx, value), 0).integer, least, most);
  HD_EACH (known, hd_sizes_of(cx)->known_counts) {
    if (!known->layer || strcmp(known->layer, layer) != 0) continue;
    known->layer = NULL;
    return clamp(known->value, least, most);
  }
  int64_t size = hd_graph_new_count(cx, layer, least, most);
  hd_graph_set_count(cx, graph, layer, size, NULL, value);
  return size;
}

bool hd_graph_has_counts(const hd_graph *graph) {
  HD_EACH (node, graph->nodes)
    if ((*node)->outputs.items[0]->count) return true;
  return false;
}

void hd_fix_counts(hd_context *cx, const int32_t *words) {
  hd_sizes fixed = {0};
  HD_EACH (size, hd_sizes_of(cx)->variables)
    if ((*size)->counted_by)
      HD_PUSH(cx, fixed.known_counts, (hd_known_count){(*size)->counted_by, words[(*size)->number]});
  *hd_sizes_of(cx) = fixed;
}

// ---- Pruning ----

static void need_sizes(hd_context *cx, const int64_t *sizes, int count, hd_map *needed) {
  for (int i = 0; i < count; i++) {
    hd_expr size = hd_is_live(cx, sizes[i]) ? hd_size_expr(cx, sizes[i]) : NULL;
    if (!size || hd_map_get(needed, size)) continue;
    hd_exprs counts = hd_counts_in(cx, size);
    HD_PUSH(cx, counts, size);
    HD_EACH (each, counts) hd_map_put(cx, needed, *each, *each);
  }
}

void hd_counts_add_needs(hd_context *cx, const hd_node *node, hd_map *needed) {
  if (!hd_sizes_of(cx)->counts) return;
  int64_t written = node->outputs.items[0]->count;
  if (written && hd_map_get(needed, hd_size_expr(cx, written))) hd_map_put(cx, needed, node, node);
  if (!hd_map_get(needed, node)) return;
  HD_EACH (input, node->inputs) need_sizes(cx, (*input)->shape.dims, (*input)->shape.rank, needed);
  HD_EACH (attribute, node->attributes)
    if (attribute->value.kind == HD_INTEGERS)
      need_sizes(cx, attribute->value.integers, attribute->value.count, needed);
}

// ---- Counting a thing once ----

hd_value *hd_graph_recall(const hd_graph *graph, const void *source) {
  HD_EACH (each, graph->counted)
    if (each->source == source && each->block == graph->block) return each->result;
  return NULL;
}

void hd_graph_remember(hd_context *cx, hd_graph *graph, const void *source, hd_value *result) {
  HD_PUSH(cx, graph->counted, (hd_counted){source, graph->block, result});
}
