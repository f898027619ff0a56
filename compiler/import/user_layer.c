#include "compiler/import/user_layer.h"

#include "compiler/base/ascii.h"
#include "compiler/base/map.h"
#include "compiler/base/text.h"
#include "compiler/lang/op_file.h"

#include <string.h>

// ---- Finding ops ----

// A model's name as an op file can write it: "L2-Norm" is L2_Norm.
static const char *identifier(hd_context *cx, const char *name) {
  return hd_format(cx, "%s%s", hd_is_digit(*name) ? "_" : "", hd_as_identifier(cx, name));
}

// A built-in op that happens to have a layer's name need not mean the same.
static const hd_op *find_own(hd_context *cx, const hd_library *library, const char *name) {
  const hd_op *op = hd_library_find(library, identifier(cx, name));
  return op && op->is_users ? op : NULL;
}

static const char *without_domain(const char *type) {
  const char *dot = strrchr(type, '.');
  return dot ? dot + 1 : type;
}

const hd_op *hd_user_op(hd_context *cx, const hd_library *library, const char *type) {
  const hd_op *op = find_own(cx, library, type);
  if (!op) op = find_own(cx, library, without_domain(type));
  const char *mark = strrchr(type, '>');
  return op || !mark ? op : find_own(cx, library, mark + 1);
}

// ---- Refusing the rest ----

typedef HD_VECTOR(const hd_foreign_layer *) layers_of_a_type;

// "Einsum (nodes 'a', 'b', 'c' and 9 more)"
static const char *describe(hd_context *cx, const layers_of_a_type *uses) {
  enum { SHOWN = 3 };
  hd_text names = {.cx = cx};
  for (int at = 0; at < uses->count && at < SHOWN; at++)
    hd_text_item(&names, hd_format(cx, "'%s'", uses->items[at]->name));
  if (uses->count > SHOWN) hd_text_add(&names, " and %d more", uses->count - SHOWN);
  return hd_format(cx, "%s (%s%s %s)", uses->items[0]->type, uses->items[0]->is_node ? "node" : "layer",
                   uses->count > 1 ? "s" : "", hd_text_string(&names));
}

void hd_refuse_unknown_layers(hd_context *cx, const hd_library *library, const hd_foreign_layers *layers) {
  hd_map by_type = {.by_text = true};
  HD_VECTOR(layers_of_a_type *) types = {0};
  HD_EACH (layer, *layers) {
    if (hd_user_op(cx, library, layer->type)) continue;
    layers_of_a_type *uses = hd_map_get(&by_type, layer->type);
    if (!uses) {
      uses = HD_NEW(cx, layers_of_a_type);
      hd_map_put(cx, &by_type, layer->type, uses);
      HD_PUSH(cx, types, uses);
    }
    HD_PUSH(cx, *uses, layer);
  }
  if (!types.count) return;
  hd_text list = {.cx = cx};
  HD_EACH (uses, types) hd_text_item(&list, describe(cx, *uses));
  const hd_foreign_layer *first = types.items[0]->items[0];
  hd_raise(cx, HD_UNSUPPORTED,
           "unsupported %s%s: %s\n  To add one, write `op %s(...)` in a file, and name that with --ops. "
           "docs/own-layers.md shows how.",
           first->is_node ? "operator" : "layer type", types.count > 1 ? "s" : "", hd_text_string(&list),
           identifier(cx, without_domain(first->type)));
}

// ---- Attributes ----

static const hd_syntax *default_of(const hd_op *op, const char *name) {
  HD_EACH (attribute, op->attributes)
    if ((*attribute)->kind == HD_SYNTAX_KEYWORD && !strcmp((*attribute)->text, name))
      return (*attribute)->items[0];
  return NULL;
}

static bool is_real(const hd_syntax *syntax) {
  bool is_wrapped = syntax->kind == HD_SYNTAX_UNARY || (syntax->kind == HD_SYNTAX_LIST && syntax->count);
  return is_wrapped ? is_real(syntax->items[0]) : syntax->kind == HD_SYNTAX_REAL;
}

// A text file may write the real 2.0 as 2, and a list of one as a number. The op's default says what is
// meant.
static hd_constant like_default(hd_context *cx, hd_constant value, const hd_syntax *fallback) {
  if (!fallback || value.kind == HD_WORD) return value;
  value.is_list |= fallback->kind == HD_SYNTAX_LIST;
  if (value.kind == HD_REALS || !is_real(fallback)) return value;
  double *reals = HD_ARRAY(cx, double, value.count);
  for (int at = 0; at < value.count; at++) reals[at] = (double)value.integers[at];
  return (hd_constant){HD_REALS, value.is_list, value.count, .reals = reals};
}

static hd_bindings adapt(hd_context *cx, const hd_op *op, hd_bindings attributes) {
  hd_bindings adapted = {0};
  HD_EACH (attribute, attributes) {
    const char *name = identifier(cx, attribute->name);
    HD_PUSH(cx, adapted, (hd_binding){name, like_default(cx, attribute->value, default_of(op, name))});
  }
  return adapted;
}

// ---- Applying ----

hd_values hd_user_layer_apply(hd_layer *layer, const hd_op *op, hd_values inputs, hd_bindings attributes,
                              int result_count) {
  hd_context *cx = layer->cx;
  hd_bindings adapted = adapt(cx, op, attributes);
  HD_PUSH(cx, adapted, (hd_binding){0});
  hd_value **ended = HD_ARRAY(cx, hd_value *, inputs.count + 1);
  for (int at = 0; at < inputs.count; at++) ended[at] = inputs.items[at];
  hd_values results = hd_layer_apply_all(layer, op->name, ended, adapted.items);
  if (results.count < result_count)
    hd_raise_at(cx, op->where, "the layer has %d outputs, and its op gives %d", result_count, results.count);
  return results;
}

// Binds the sizes that the parameter names, where it has one group at most. A misfit is left for the op to
// refuse.
static void bind_sizes(hd_context *cx, const hd_parameter *parameter, const hd_shape *shape,
                       hd_bindings *sizes) {
  int axis = 0, in_group = shape->rank - parameter->entries.count + 1, groups = 0;
  HD_EACH (entry, parameter->entries) groups += entry->is_group;
  if (groups > 1 || in_group < 0 || (!groups && in_group != 1)) return;
  HD_EACH (entry, parameter->entries) {
    hd_constant size = entry->is_group ? hd_constant_integers(cx, shape->dims + axis, in_group)
                                       : hd_constant_integer(cx, shape->dims[axis]);
    if (entry->size->kind == HD_SYNTAX_NAME) HD_PUSH(cx, *sizes, (hd_binding){entry->size->text, size});
    axis += size.count;
  }
}

hd_shape hd_user_next_shape(hd_context *cx, const hd_op *op, hd_values inputs, hd_bindings attributes) {
  hd_bindings known = adapt(cx, op, attributes);
  for (int at = 0; at < inputs.count; at++)
    bind_sizes(cx, &op->inputs.items[at], &inputs.items[at]->shape, &known);
  HD_EACH (attribute, op->attributes)
    if ((*attribute)->kind == HD_SYNTAX_KEYWORD && !hd_bindings_find(&known, (*attribute)->text))
      HD_PUSH(cx, known,
              (hd_binding){(*attribute)->text, hd_syntax_evaluate(cx, (*attribute)->items[0], &known)});

  hd_shape shape = {0};
  HD_EACH (entry, op->inputs.items[inputs.count].entries) {
    hd_constant size = hd_syntax_evaluate(cx, entry->size, &known);
    if (size.kind != HD_INTEGERS) hd_raise_at(cx, entry->size->where, "a size must be an integer");
    for (int at = 0; at < size.count; at++) hd_shape_append(cx, &shape, size.integers[at]);
  }
  return shape;
}
