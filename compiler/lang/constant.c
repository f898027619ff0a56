// Values known at compile time, and names for them.
#include "compiler/base/text.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/parser.h"

#include <inttypes.h>
#include <string.h>

hd_constant hd_constant_integers(hd_context *cx, const int64_t *values, int count) {
  return (hd_constant){HD_INTEGERS, true, count, .integers = HD_COPY(cx, int64_t, values, count)};
}

hd_constant hd_constant_integer(hd_context *cx, int64_t value) {
  return (hd_constant){HD_INTEGERS, false, 1, .integers = HD_COPY(cx, int64_t, &value, 1)};
}

hd_constant hd_constant_reals(hd_context *cx, const double *values, int count) {
  return (hd_constant){HD_REALS, true, count, .reals = HD_COPY(cx, double, values, count)};
}

hd_constant hd_constant_real(hd_context *cx, double value) {
  return (hd_constant){HD_REALS, false, 1, .reals = HD_COPY(cx, double, &value, 1)};
}

hd_constant hd_constant_word(hd_context *cx, const char *word) {
  return (hd_constant){HD_WORD, false, 1, .word = hd_copy(cx, word, strlen(word) + 1, 1)};
}

const char *hd_constant_print(hd_context *cx, hd_constant value) {
  if (value.kind == HD_WORD) return hd_string_print(cx, value.word);
  hd_text text = {.cx = cx};
  for (int i = 0; i < value.count; i++)
    hd_text_item(&text, value.kind == HD_REALS ? hd_format_real(cx, value.reals[i], false)
                                               : hd_size_text(cx, value.integers[i]));
  return value.is_list ? hd_format(cx, "[%s]", hd_text_string(&text)) : hd_text_string(&text);
}

const hd_constant *hd_bindings_find(const hd_bindings *bindings, const char *name) {
  for (int i = bindings ? bindings->count : 0; i-- > 0;)
    if (strcmp(bindings->items[i].name, name) == 0) return &bindings->items[i].value;
  return NULL;
}
