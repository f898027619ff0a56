#include "compiler/driver/tuned_shapes.h"

#include "compiler/driver/places.h"
#include "compiler/opencv/translate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct hd_tuned_shapes {
  HD_VECTOR(const char *) texts; // one for each block
  const char *without_shapes;    // NULL, or the place of the first block that names none
  bool has_noted;
} tuned_shapes;

const char *hd_ranges_text(hd_context *cx, hd_ranges ranges, const hd_tensor *inputs, int input_count) {
  hd_text text = {.cx = cx};
  const hd_axis_range *it = ranges.axes;
  for (int input = 0; input < input_count; input++) {
    hd_text_item(&text, inputs[input].shape.rank ? "" : "scalar");
    for (int axis = 0; axis < inputs[input].shape.rank; axis++, it++) {
      hd_text_add(&text, "%s%" PRId64, axis ? "x" : "", it->least);
      if (it->least < it->most) hd_text_add(&text, "..%" PRId64, it->most);
    }
  }
  return hd_text_string(&text);
}

typedef struct {
  hd_model *model;
  hd_records records; // the first of each block for the model's device
} found_blocks;

static void keep_shapes(hd_context *cx, void *argument) {
  const found_blocks *found = argument;
  tuned_shapes *all = HD_NEW(cx, tuned_shapes);
  HD_EACH (record, found->records) {
    if ((*record)->shapes)
      HD_PUSH(cx, all->texts, hd_format(cx, "%s", (*record)->shapes));
    else if (!all->without_shapes)
      all->without_shapes = hd_format(cx, "%s:%d", (*record)->block.source->path, (*record)->block.line);
  }
  found->model->tuned_shapes = all;
}

void hd_find_tuned_shapes(hd_context *cx, hd_model *model) {
  if (model->tuned_shapes) return;
  const char *device = hd_record_device(cx, &model->settings.target, model->settings.precision),
             *block = NULL;
  found_blocks found = {.model = model};
  HD_EACH (source, model->schedules) {
    if (hd_is_opencv_schedule(source)) continue;
    hd_records records = hd_schedule_file_parse(cx, source)->records;
    HD_EACH (record, records) {
      if ((*record)->device != block && strcmp((*record)->device, device) == 0)
        HD_PUSH(cx, found.records, *record);
      block = (*record)->device;
    }
  }
  hd_check(cx, hd_protect(model->cx, keep_shapes, &found));
}

// Whether the numbers in the text are the inputs' extents. A range has more numbers than axes.
static bool has_extents(const char *text, const hd_tensor *inputs, int input_count) {
  static const char digits[] = "0123456789";
  for (const hd_tensor *input = inputs; input < inputs + input_count; input++) {
    for (int axis = 0; axis < input->shape.rank; axis++) {
      char *end = strpbrk(text, digits);
      if (!end || strtoll(end, &end, 10) != input->shape.dims[axis]) return false;
      text = end;
    }
  }
  return !strpbrk(text, digits);
}

bool hd_is_tuned_for(const hd_model *model, const hd_tensor *inputs) {
  if (!model->tuned_shapes) return false;
  HD_EACH (text, model->tuned_shapes->texts)
    if (has_extents(*text, inputs, model->file->inputs.count)) return true;
  return model->tuned_shapes->without_shapes != NULL;
}

const char *hd_note_missing_shapes(hd_context *cx, hd_model *model) {
  tuned_shapes *all = model->tuned_shapes;
  if (!all || !all->without_shapes || all->has_noted || !model->programs.count || model->exact_shapes)
    return NULL;
  all->has_noted = true;
  return hd_format(cx,
                   "%s: each shape gets a plan of its own, since these records do not say which they are "
                   "for: add 'for \"SHAPES\"' after their device, or tune again\n",
                   all->without_shapes);
}
