#include "tests/support/op_runner.h"

#include "compiler/base/text.h"
#include "compiler/ir/interpret.h"
#include "compiler/ir/scalar.h"
#include "compiler/lang/evaluate.h"
#include "compiler/lang/parser.h"
#include "tests/support/harness.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

hd_library *library_with(hd_context *cx, const char *text) {
  return hd_library_create(cx, &(hd_source){"test.op", text}, 1);
}

static hd_func *read_header(hd_context *cx, const char **at) {
  *at += strspn(*at, " ");
  const char *name = hd_format(cx, "%.*s", (int)strcspn(*at, "["), *at);
  hd_dtype type = 0;
  while (type < HD_DTYPE_COUNT && strcmp(hd_dtype_name(type), name) != 0) type++;
  assert_true(type < HD_DTYPE_COUNT);
  HD_VECTOR(int64_t) extents = {0};
  char *end = strchr(*at, '[') + 1;
  while (*end != ']') HD_PUSH(cx, extents, strtoll(end + (*end == ','), &end, 10));
  *at = end + 1;
  return hd_func_create(cx, HD_FUNC_DATA, "given", type,
                        hd_domain_create(cx, "i", extents.items, extents.count));
}

hd_func *zero_tensor_from_text(hd_context *cx, const char *text) {
  hd_func *func = read_header(cx, &text);
  func->data = hd_alloc(cx, (size_t)hd_domain_points(&func->axes), hd_dtype_size(func->type));
  return func;
}

hd_func *tensor_from_text(hd_context *cx, const char *text) {
  hd_func *func = read_header(cx, &text);
  int64_t count = hd_domain_points(&func->axes);
  void *data = hd_alloc(cx, (size_t)count, hd_dtype_size(func->type));
  bool is_random = !text[strspn(text, " ")], is_float = hd_is_float(func->type);
  uint64_t seed = (uint64_t)count;
  char *end = (char *)text;
  for (int64_t at = 0; at < count; at++) {
    hd_scalar value;
    if (is_float)
      value.real = is_random ? random_real(&seed) : strtod(end, &end);
    else
      value.integer = is_random ? random_between(&seed, 0, 3) : (int64_t)strtoull(end, &end, 10);
    hd_scalar_write(func->type, data, at, value);
  }
  func->data = data;
  return func;
}

static void *interpreted(hd_context *cx, hd_func *func) {
  void *data = hd_alloc(cx, (size_t)hd_domain_points(&func->axes), hd_dtype_size(func->type));
  hd_interpret(cx, func, data);
  return data;
}

const char *tensor_to_text(hd_context *cx, hd_func *func) {
  const void *data = interpreted(cx, func);
  hd_text text = {.cx = cx};
  hd_text_add(&text, "%s%s", hd_dtype_name(func->type),
              hd_format_list(cx, func->axes.extents, func->axes.count));
  for (int64_t at = 0; at < hd_domain_points(&func->axes); at++) {
    hd_scalar value = hd_scalar_read(func->type, data, at);
    if (hd_is_float(func->type))
      hd_text_add(&text, " %g", value.real != value.real ? __builtin_nan("") : value.real + 0.0);
    else
      hd_text_add(&text, func->type == HD_U64 ? " %" PRIu64 : " %" PRId64, value.integer);
  }
  return hd_text_string(&text);
}

double *tensor_values(hd_context *cx, hd_func *func) {
  const void *data = interpreted(cx, func);
  int64_t count = hd_domain_points(&func->axes);
  double *values = HD_ARRAY(cx, double, count);
  for (int64_t at = 0; at < count; at++)
    values[at] = hd_scalar_cast(HD_F64, func->type, hd_scalar_read(func->type, data, at)).real;
  return values;
}

hd_bindings attributes_with_sizes(hd_context *cx, const char *attributes, const hd_bindings *sizes) {
  hd_scope scope = {cx, sizes, .effort = &(hd_effort){0}, .real_type = HD_F64, .has_live_sizes = true};
  hd_parser parser = hd_parser_open(cx, &(hd_source){"attributes", hd_format(cx, "(%s)", attributes)});
  hd_syntaxes keywords = hd_parse_arguments(&parser);
  hd_bindings bindings = {0};
  HD_EACH (keyword, keywords)
    HD_PUSH(cx, bindings, (hd_binding){(*keyword)->text, hd_evaluate_constant(&scope, (*keyword)->items[0])});
  return bindings;
}

hd_bindings attributes_from_text(hd_context *cx, const char *attributes) {
  return attributes_with_sizes(cx, attributes, NULL);
}

hd_instance *instantiate_text(hd_context *cx, const hd_library *library, const char *op, const char *tensors,
                              const char *attributes, const hd_chooser *chooser) {
  hd_funcs inputs = {0};
  while (*tensors) {
    int length = (int)strcspn(tensors, ";");
    HD_PUSH(cx, inputs, tensor_from_text(cx, hd_format(cx, "%.*s", length, tensors)));
    tensors += length + (tensors[length] == ';');
  }
  hd_bindings bindings = attributes_from_text(cx, attributes);
  assert_non_null(hd_library_find(library, op));
  return hd_instantiate(cx, library, hd_library_find(library, op), inputs.items, inputs.count, &bindings,
                        chooser);
}

static const char *choose_by_name(hd_context *cx, hd_instance *instance, void *name, hd_location *out_where) {
  (void)cx, (void)out_where;
  return instance->parent ? NULL : name;
}

hd_chooser algorithm_chooser(const char *name) {
  return (hd_chooser){choose_by_name, (void *)name};
}
