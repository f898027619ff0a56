#include "compiler/driver/bundle_model.h"

#include "runtime/bundle.h"

bool hd_path_is_bundle(const char *path) {
  return hd_file_is_bundle(path) || hd_has_extension(path, ".hdb");
}

static void close_bundle(void *bundle) {
  hd_bundle_close(bundle);
}

static void close_bundle_device(void *device) {
  hd_device_close(device);
}

static void refuse_changes(hd_context *cx, const char *path, hd_precision precision,
                           const hd_model_options *options) {
  const char *flag = options->op_path_count         ? "--ops"
                     : options->schedule_path_count ? "--schedule"
                     : options->state               ? "--state"
                     : options->weights             ? "--weights"
                                                    : NULL;
  if (flag)
    hd_raise(cx, HD_INVALID, "%s is compiled already, so %s cannot apply; give it to 'heddle export'", path,
             flag);
  if (options->engine == HD_ENGINE_CUDNN)
    hd_raise(cx, HD_INVALID, "%s is a bundle, and a bundle never calls cuDNN", path);
  if (options->precision && options->precision != precision)
    hd_raise(cx, HD_INVALID, "%s was exported with --precision %s, and cannot run with %s", path,
             hd_precision_name(precision), hd_precision_name(options->precision));
}

void hd_model_open_bundle(hd_context *cx, hd_model *model, const char *path,
                          const hd_model_options *options) {
  hd_check(cx, hd_bundle_open(path, &model->bundle));
  hd_defer(cx, close_bundle, model->bundle);
  const hd_bundle *bundle = model->bundle;
  refuse_changes(cx, path, bundle->info.precision, options);
  hd_bundle_options wanted = {.device = options->device,
                              .cache_dir = options->cache_dir,
                              .threads = options->threads,
                              .no_cache = options->no_cache};
  hd_check(cx, hd_bundle_open_device(bundle, &wanted, &model->device));
  hd_defer(cx, close_bundle_device, model->device);
  model->settings =
      (hd_compile_settings){.target = model->device->target, .precision = bundle->info.precision};

  model->ranged_variants = HD_ARRAY(cx, hd_program *, bundle->info.variant_count);

  hd_model_file *file = model->file = HD_NEW(cx, hd_model_file);
  *file = (hd_model_file){.path = bundle->name, .file = -1};
  for (int at = 0; at < bundle->info.input_count; at++) {
    hd_tensor_info input = *hd_bundle_input(bundle, HD_ALL_VARIANTS, at);
    input.usual_shape = hd_bundle_input(bundle, 0, at)->shape;
    HD_PUSH(cx, file->inputs, input);
  }
  for (int at = 0; at < bundle->info.output_count; at++)
    HD_PUSH(cx, file->outputs, *hd_bundle_output(bundle, HD_ALL_VARIANTS, at));
  const hd_plan *plan = bundle->variants->plan;
  for (uint32_t at = 0; at < plan->state_count; at++) HD_PUSH(cx, model->states, plan->states[at]);
}

void hd_model_need_graph(hd_context *cx, const hd_model *model) {
  if (model->bundle)
    hd_raise(cx, HD_INVALID,
             "%s is a bundle, which holds compiled code alone; use the model that it was exported from",
             model->file->path);
}

const hd_bundle *hd_model_bundle(const hd_model *model) {
  return model->bundle;
}
