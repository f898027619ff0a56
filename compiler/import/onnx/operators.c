#include "compiler/import/onnx/operators.h"

#include "compiler/import/onnx/node.h"

#include <string.h>

// Each family's table ends with a row that has no name.
#define FAMILIES(X)                                                                                          \
  X(attention)                                                                                               \
  X(constant)                                                                                                \
  X(control)                                                                                                 \
  X(einsum)                                                                                                  \
  X(elementwise)                                                                                             \
  X(index)                                                                                                   \
  X(loss)                                                                                                    \
  X(matrix)                                                                                                  \
  X(normalise)                                                                                               \
  X(quantise)                                                                                                \
  X(recurrent)                                                                                               \
  X(reduce)                                                                                                  \
  X(resize)                                                                                                  \
  X(sample)                                                                                                  \
  X(selection)                                                                                               \
  X(sequence)                                                                                                \
  X(shape)                                                                                                   \
  X(signal)                                                                                                  \
  X(sort)                                                                                                    \
  X(window)

#define DECLARE(family) extern const hd_onnx_operator hd_onnx_##family##_operators[];
FAMILIES(DECLARE)

#define TABLE(family) hd_onnx_##family##_operators,
static const hd_onnx_operator *const families[] = {FAMILIES(TABLE)};

bool hd_onnx_is_standard_domain(const char *domain) {
  return !*domain || !strcmp(domain, "ai.onnx");
}

static bool is_called(const char *name, const char *domain, const char *type) {
  const char *dot = strrchr(name, '.');
  if (!dot) return !strcmp(name, type) && hd_onnx_is_standard_domain(domain);
  size_t length = (size_t)(dot - name);
  return !strcmp(dot + 1, type) && strlen(domain) == length && !strncmp(name, domain, length);
}

const hd_onnx_operator *hd_onnx_find_operator(const char *domain, const char *type) {
  for (int family = 0; family < HD_COUNT(families); family++)
    for (const hd_onnx_operator *row = families[family]; row->name; row++)
      if (is_called(row->name, domain, type)) return row;
  return NULL;
}

void hd_onnx_list_layers(hd_context *cx, hd_layer_names *out_names) {
  for (int family = 0; family < HD_COUNT(families); family++)
    for (const hd_onnx_operator *row = families[family]; row->name; row++) HD_PUSH(cx, *out_names, row->name);
}
