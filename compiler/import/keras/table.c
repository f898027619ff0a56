// Finding a layer in the tables, and listing them.
#include "compiler/import/keras/call.h"

#include <string.h>

static const hd_keras_row *const tables[] = {hd_keras_window_layers, hd_keras_shape_layers,
                                             hd_keras_normalising_layers, hd_keras_activation_layers,
                                             hd_keras_arithmetic_layers};

static bool has_name(const hd_keras_row *row, const char *kind) {
  for (const char *name = row->names; *name; name += strspn(name, " ")) {
    size_t length = strcspn(name, " "), at = 0;
    while (at < length && (name[at] == '#' ? kind[at] >= '1' && kind[at] <= '3' : name[at] == kind[at])) at++;
    if (at == length && !kind[at]) return true;
    name += length;
  }
  return false;
}

const hd_keras_row *hd_keras_find_row(const char *kind) {
  for (int table = 0; table < HD_COUNT(tables); table++)
    for (const hd_keras_row *row = tables[table]; row->names; row++)
      if (has_name(row, kind)) return row;
  return NULL;
}

bool hd_keras_row_is_in(const hd_keras_row *row, const hd_keras_row *table) {
  while (table->names && table != row) table++;
  return table->names;
}

static void add_names(hd_context *cx, const char *names, hd_layer_names *out_names) {
  for (size_t length = 0; *names; names += length + strspn(names + length, " ")) {
    length = strcspn(names, " ");
    const char *mark = memchr(names, '#', length);
    for (int rank = 1; rank <= (mark ? 3 : 1); rank++) {
      char *name = hd_format(cx, "%.*s", (int)length, names);
      if (mark) name[mark - names] = (char)('0' + rank);
      HD_PUSH(cx, *out_names, name);
    }
  }
}

void hd_keras_list_layers(hd_context *cx, hd_layer_names *out_names) {
  add_names(cx, "Functional Sequential", out_names);
  for (int table = 0; table < HD_COUNT(tables); table++)
    for (const hd_keras_row *row = tables[table]; row->names; row++) add_names(cx, row->names, out_names);
}
