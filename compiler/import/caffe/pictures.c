// What a layer of data does to a picture on its way into the net.
#include "compiler/import/caffe/parsed.h"

// Old nets have the settings of `transform_param` in the block of the data's source.
static hd_caffe_message settings_of(hd_caffe_message layer) {
  static const char *const blocks[] = {"transform_param", "data_param", "image_data_param",
                                       "window_data_param"};
  for (int at = 0; at < HD_COUNT(blocks); at++)
    if (hd_caffe_find(layer, blocks[at])) return hd_caffe_part(layer, blocks[at]);
  return (hd_caffe_message){.cx = layer.cx};
}

hd_picture_info hd_caffe_read_pictures(hd_caffe_message layer) {
  hd_caffe_message settings = settings_of(layer), list = hd_caffe_part(layer, "image_data_param");
  hd_caffe_message resize = hd_caffe_part(settings, "resize_param"); // SSD's
  int means = hd_caffe_count(settings, "mean_value"), next = 0;
  if (!settings.field || means == 2 || means > 3) return (hd_picture_info){0};
  hd_picture_info info = {.scale = hd_caffe_real(settings, "scale", 1),
                          .is_bgr = true,
                          .mean_file = hd_caffe_text(settings, "mean_file", NULL),
                          .height =
                              hd_caffe_integer(resize, "height", hd_caffe_integer(list, "new_height", 0)),
                          .width = hd_caffe_integer(resize, "width", hd_caffe_integer(list, "new_width", 0)),
                          .crop = hd_caffe_integer(settings, "crop_size", 0)};
  HD_CAFFE_EACH (mean, settings, "mean_value") info.mean[next++] = hd_caffe_as_real(layer.cx, mean);
  if (means == 1) info.mean[1] = info.mean[2] = info.mean[0];
  if (means == 3 || hd_caffe_integer(list, "is_color", list.field != NULL) ||
      hd_caffe_integer(settings, "force_color", false))
    info.channels = 3;
  if (!hd_caffe_integer(list, "is_color", true) || hd_caffe_integer(settings, "force_gray", false))
    info.channels = 1;
  return info;
}

// The sizes of training need not be those of the net that is deployed.
void hd_caffe_recall_pictures(hd_caffe_message stored, hd_caffe_model *model) {
  hd_declaration *input = model->base.inputs.items;
  if (!stored.field || model->base.inputs.count != 1 || input->pictures.scale != 0) return;
  HD_EACH (field, stored.field->fields) {
    hd_caffe_message layer = {stored.cx, *field};
    if (!hd_caffe_find(layer, "transform_param")) continue;
    hd_picture_info info = hd_caffe_read_pictures(layer);
    info.height = info.width = info.crop = 0;
    bool has_others =
        info.channels && input->usual_shape.rank > 1 && input->usual_shape.dims[1] != info.channels;
    if (!has_others) input->pictures = info;
    return;
  }
}
