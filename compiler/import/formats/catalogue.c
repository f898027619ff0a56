#include "compiler/import/catalogue.h"

#include "compiler/base/text.h"
#include "compiler/import/caffe/model.h"
#include "compiler/import/keras/keras.h"
#include "compiler/import/net/net.h"
#include "compiler/import/onnx/operators.h"
#include "heddle/heddle.h"
#include "runtime/system.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LINE_WIDTH = 116 };

static const struct {
  const char *title, *page;
  void (*list)(hd_context *cx, hd_layer_names *out_names); // in any order
} formats[] = {
    {"ONNX", "onnx.md", hd_onnx_list_layers},
    {"Caffe", "caffe.md", hd_caffe_list_layers},
    {"Keras", "keras.md", hd_keras_list_layers},
    {".net, which also takes every op in `ops/` by its name", "net.md", hd_net_list_layers},
};

static int alphabetically(const void *a, const void *b) {
  const char *first = *(const char *const *)a, *second = *(const char *const *)b;
  int order = strcasecmp(first, second);
  return order ? order : strcmp(first, second);
}

static void add_names(hd_text *page, hd_layer_names names) {
  qsort((void *)names.items, (size_t)names.count, sizeof(const char *), alphabetically);
  size_t line = page->length;
  HD_EACH (name, names) {
    if (page->length > line) {
      bool is_full = page->length - line + strlen(*name) + strlen(" ``") > LINE_WIDTH;
      hd_text_add(page, "%s", is_full ? "\n" : " ");
      if (is_full) line = page->length;
    }
    hd_text_add(page, "`%s`", *name);
  }
  hd_text_add(page, "\n");
}

static void describe(hd_context *cx, void *out_text) {
  hd_text page = {.cx = cx};
  hd_text_add(&page, "# Supported layers\n\n`heddle layers` prints this page from the importers' tables. "
                     "An [op file](own-layers.md) can add a layer.\n");
  for (int at = 0; at < HD_COUNT(formats); at++) {
    hd_layer_names names = {0};
    formats[at].list(cx, &names);
    hd_text_add(&page, "\n## %s\n\n%d layers. [%s](%s) gives their limits.\n\n", formats[at].title,
                names.count, formats[at].page, formats[at].page);
    add_names(&page, names);
  }
  char *text = strdup(hd_text_string(&page));
  if (!text) hd_check(cx, hd_out_of_memory());
  *(char **)out_text = text;
}

hd_status hd_layers_describe(char **out_text) {
  if (!out_text) return hd_status_make(HD_INVALID, "the place for the text is NULL");
  *out_text = NULL;
  hd_context *cx = hd_context_create();
  if (!cx) return hd_out_of_memory();
  hd_status status = hd_protect(cx, describe, (void *)out_text);
  hd_context_destroy(cx);
  return status;
}
