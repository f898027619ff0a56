// The types of layer that Heddle reads.
#include "compiler/base/ascii.h"
#include "compiler/import/caffe/parsed.h"

// Each family's table ends with a row that has no name.
extern const hd_caffe_layer_type hd_caffe_detection_layers[], hd_caffe_elementwise_layers[],
    hd_caffe_product_layers[], hd_caffe_statistic_layers[], hd_caffe_shape_layers[], hd_caffe_window_layers[];

static const hd_caffe_layer_type *const families[] = {
    hd_caffe_detection_layers, hd_caffe_elementwise_layers, hd_caffe_product_layers,
    hd_caffe_statistic_layers, hd_caffe_shape_layers,       hd_caffe_window_layers,
};

bool hd_caffe_same_type(const char *a, const char *b) {
  for (;; a++, b++) {
    while (*a == '_') a++;
    while (*b == '_') b++;
    if (!*a || hd_to_lower(*a) != hd_to_lower(*b)) return *a == *b;
  }
}

const hd_caffe_layer_type *hd_caffe_find_type(const char *type) {
  for (int family = 0; family < HD_COUNT(families); family++)
    for (const hd_caffe_layer_type *row = families[family]; row->name; row++)
      if (hd_caffe_same_type(row->name, type)) return row;
  return NULL;
}

void hd_caffe_list_layers(hd_context *cx, hd_layer_names *out_names) {
  HD_PUSH(cx, *out_names, "Input");
  HD_PUSH(cx, *out_names, "Silence"); // it has no top, so no output needs it
  for (int family = 0; family < HD_COUNT(families); family++)
    for (const hd_caffe_layer_type *row = families[family]; row->name; row++)
      HD_PUSH(cx, *out_names, row->name);
}
