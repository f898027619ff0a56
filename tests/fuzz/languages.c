// Op files, and schedule files of ours and OpenCV's. What parses must print as text that reads back the same,
// and is then put to use.
#include "compiler/graph/rewrite.h"
#include "compiler/lang/library.h"
#include "compiler/lang/schedule_file.h"
#include "tests/fuzz/targets.h"

#include <string.h>

typedef struct {
  const char *(*reprint)(hd_context *cx, const char *text, const char *name);
  const char *text, *name, *again;
} round_trip;

static void print_again(hd_context *cx, void *argument) {
  round_trip *trip = argument;
  trip->again = trip->reprint(cx, trip->text, trip->name);
}

static void check_round_trip(hd_context *cx, round_trip trip) {
  hd_status status = hd_protect(cx, print_again, &trip);
  const char *again = status ? hd_format(cx, "%s", hd_status_message(status)) : trip.again;
  hd_status_free(status);
  if (strcmp(trip.text, again) != 0)
    hd_raise(cx, HD_INTERNAL, "this:\n%s\nreads back as:\n%s", trip.text, again);
}

static const hd_source *source_of(hd_context *cx, const char *path, const char *text) {
  hd_source source = {path, text};
  return HD_COPY(cx, hd_source, &source, 1);
}

static hd_value *weights(hd_context *cx, hd_shape shape) {
  return hd_value_constant(cx, HD_F32, &shape, HD_ARRAY(cx, float, hd_shape_elements(&shape)));
}

// ---- Ops ----

static const char *reprint_op(hd_context *cx, const char *text, const char *name) {
  const hd_library *library = hd_library_extend(cx, fuzz_library(), source_of(cx, "printed.op", text));
  return hd_op_print(cx, hd_library_find(library, name));
}

// A guess at a shape that fits: a group has two axes, and a size that is not a number is 4.
static hd_shape shape_for(const hd_parameter *parameter) {
  hd_shape shape = {0};
  if (!parameter->has_entries) return (hd_shape){2, {3, 4}};
  HD_EACH (entry, parameter->entries)
    for (int copies = entry->is_group ? 2 : 1; copies && shape.rank < HD_MAX_RANK; copies--)
      shape.dims[shape.rank++] = entry->size->kind == HD_SYNTAX_INTEGER ? entry->size->integer : 4;
  return shape;
}

static void use_op(hd_context *cx, const hd_library *library, const hd_op *op, fuzz_input input) {
  hd_graph *graph = hd_graph_create(cx, library);
  hd_values operands = {0};
  hd_bindings attributes = {0};
  HD_EACH (parameter, op->inputs) {
    hd_shape shape = shape_for(parameter);
    HD_PUSH(cx, operands,
            hd_graph_input(cx, graph, parameter->name, *parameter->name == 'i' ? HD_I64 : HD_F32, &shape));
  }
  HD_EACH (attribute, op->attributes)
    if ((*attribute)->kind != HD_SYNTAX_KEYWORD)
      HD_PUSH(cx, attributes, (hd_binding){(*attribute)->text, hd_constant_integer(cx, 1)});
  hd_values results =
      hd_graph_apply(cx, graph, "layer", op->name, operands.items, operands.count, &attributes);
  HD_EACH (result, results) hd_graph_output(cx, graph, "result", *result);
  if (fuzz_goes_deep(input)) fuzz_lower(cx, graph, NULL, input);
}

static const char *reprint_rewrite(hd_context *cx, const char *text, const char *name) {
  hd_parser p = hd_parser_open(cx, source_of(cx, name, text));
  hd_parser_expect(&p, "rewrite");
  return hd_rewrite_print(cx, hd_parse_rewrite(&p));
}

static hd_value *binary(hd_context *cx, hd_graph *graph, const char *op, hd_value *a, hd_value *b) {
  return hd_graph_apply(cx, graph, op, op, (hd_value *[]){a, b}, 2, NULL).items[0];
}

// Something for patterns to find: d = dense(x, w) + bias, and then slice(relu(d * sigmoid(d)) * 0).
static void use_rewrites(hd_context *cx, const hd_library *library, fuzz_input input) {
  hd_graph *graph = hd_graph_create(cx, library);
  hd_value *y = hd_graph_input(cx, graph, "x", HD_F32, &(hd_shape){2, {4, 6}});
  y = binary(cx, graph, "dense", y, weights(cx, (hd_shape){2, {6, 8}}));
  y = binary(cx, graph, "add", y, weights(cx, (hd_shape){1, {8}}));
  y = binary(cx, graph, "mul", y, hd_graph_apply(cx, graph, "gate", "sigmoid", &y, 1, NULL).items[0]);
  y = hd_graph_apply(cx, graph, "relu", "relu", &y, 1, NULL).items[0];
  y = binary(cx, graph, "mul", y, weights(cx, (hd_shape){0}));
  hd_bindings part = {0};
  HD_PUSH(cx, part, (hd_binding){"shape", hd_constant_integers(cx, (int64_t[]){2, 8}, 2)});
  hd_graph_output(cx, graph, "y", hd_graph_apply(cx, graph, "slice", "slice", &y, 1, &part).items[0]);
  if (fuzz_goes_deep(input))
    fuzz_lower(cx, graph, NULL, input);
  else
    hd_rewrite_graph(cx, graph);
}

void fuzz_op(hd_context *cx, fuzz_input input) {
  const hd_source *source = source_of(cx, "fuzz.op", input.bytes);
  const hd_library *library = hd_library_extend(cx, fuzz_library(), source);
  int count;
  const hd_op *const *ops = hd_library_ops(library, &count), *last = NULL;
  for (int at = 0; at < count; at++) {
    if (!ops[at]->is_users) continue;
    last = ops[at];
    check_round_trip(cx, (round_trip){reprint_op, hd_op_print(cx, last), last->name, NULL});
  }
  if (last) use_op(cx, library, last, input);
  const hd_graph_rewrite *const *rewrites = hd_library_rewrites(library, &count);
  bool has_rewrite = false;
  for (int at = 0; at < count; at++) {
    if (strcmp(rewrites[at]->where.source->path, source->path) != 0) continue;
    has_rewrite = true;
    check_round_trip(cx,
                     (round_trip){reprint_rewrite, hd_rewrite_print(cx, rewrites[at]), "printed.op", NULL});
  }
  if (has_rewrite) use_rewrites(cx, library, input);
}

// ---- Schedules ----

static const char *reprint_schedule(hd_context *cx, const char *text, const char *name) {
  return hd_schedule_file_print(cx, hd_schedule_file_parse(cx, source_of(cx, name, text)));
}

// The layers "first", "second" and "third": dense, relu and softmax; or where the file speaks of one, conv
// first.
static hd_graph *small_network(hd_context *cx, bool has_convolution) {
  hd_graph *graph = hd_graph_create(cx, fuzz_library());
  hd_shape image = {4, {1, 3, 9, 10}}, rows = {2, {10, 12}};
  hd_value *operands[] = {
      hd_graph_input(cx, graph, "x", HD_F32, has_convolution ? &image : &rows),
      weights(cx, has_convolution ? (hd_shape){4, {8, 3, 3, 3}} : (hd_shape){2, {12, 16}})};
  hd_values values =
      hd_graph_apply(cx, graph, "first", has_convolution ? "conv" : "dense", operands, 2, NULL);
  values = hd_graph_apply(cx, graph, "second", "relu", values.items, 1, NULL);
  hd_bindings axis = {0};
  HD_PUSH(cx, axis, (hd_binding){"axis", hd_constant_integer(cx, 1)});
  values = hd_graph_apply(cx, graph, "third", "softmax", values.items, 1, &axis);
  hd_graph_output(cx, graph, "y", values.items[0]);
  return graph;
}

void fuzz_schedule(hd_context *cx, fuzz_input input) {
  const hd_source *source = source_of(cx, "fuzz.sched", input.bytes);
  const hd_schedule_file *file = hd_schedule_file_parse(cx, source);
  check_round_trip(cx,
                   (round_trip){reprint_schedule, hd_schedule_file_print(cx, file), "printed.sched", NULL});
  if (file->rules.count || file->records.count)
    fuzz_lower(cx, small_network(cx, strstr(input.bytes, "conv") != NULL), source, input);
}

void fuzz_opencv(hd_context *cx, fuzz_input input) {
  fuzz_lower(cx, small_network(cx, input.size % 2), source_of(cx, "fuzz.yml", input.bytes), input);
}
