// hd_model_export: a plan for each target and each set of inputs, and then one of the writers.
#include "heddle/export.h"

#include "compiler/codegen/codegen.h"
#include "compiler/driver/bundle_model.h"
#include "compiler/driver/compiler_identity.h"
#include "compiler/driver/notes.h"
#include "compiler/driver/ranged_plans.h"
#include "compiler/engine/engine.h"
#include "compiler/export/interface.h"
#include "compiler/export/target_list.h"
#include "compiler/export/writers.h"
#include "compiler/graph/counts.h"
#include "compiler/measure/values.h"
#include "compiler/team/team.h"
#include "runtime/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
  hd_ranges ranges;
  const hd_export_variant *variant; // one of those that were made for them
} exported_set;

typedef struct {
  hd_model *model;
  const hd_tensor *inputs;
  int input_count;
  hd_export_options options;
  hd_export_targets targets;
  hd_export_contents contents;
  const char *name; // of the forms that have one
  hd_new_file *files[3];
  int file_count;
  hd_text notes;
  HD_VECTOR(exported_set) sets;
  hd_map noted; // its lines, each of which it has once
  hd_export_report *report;
} exporter;

// ---- Plans ----

typedef struct {
  exporter *ex;
  const hd_export_target *target;
  const hd_tensor *inputs;
  hd_ranges ranges;
  bool *is_pinned; // for each input
  hd_plan_image image;
  char *notes;
  hd_export_variant *variant;
} plan_request;

static void compile_plan(hd_context *cx, void *argument) {
  plan_request *request = argument;
  hd_model *model = request->ex->model;
  hd_compile_settings settings = model->settings;
  settings.target = request->target->facts;
  settings.notes = &(hd_text){.cx = cx};
  settings.engines = NULL;
  settings.shares_constants = false;
  hd_given_input *given = hd_give_ranged_inputs(cx, model->file, request->inputs, request->ranges);
  if (hd_ranges_vary(request->ranges)) hd_subject_push(cx, "a plan for the range");
  hd_graph *graph = hd_model_specialise(cx, model, given);
  for (int at = 0; at < request->ex->input_count; at++) request->is_pinned[at] = given[at].is_pinned;
  if (graph->dynamic_cause)
    hd_raise(cx, HD_UNSUPPORTED,
             "%s cannot be exported: %s. An export is of fixed shapes, with no step on the host",
             model->file->path, graph->dynamic_cause);
  if (hd_target_is_c(&settings.target) && hd_graph_has_counts(graph))
    hd_raise(cx, HD_UNSUPPORTED,
             "C is for fixed shapes, and %s has sizes that depend on data; a bundle or an object file can "
             "hold those",
             model->file->path);
  hd_kernel_cache kernels = {.cache = model->cache};
  hd_kernel_store store = hd_kernel_store_in(&kernels);
  settings.store = model->cache && !hd_target_is_c(&settings.target) ? &store : NULL;
  if (settings.store) kernels.compiler = hd_compiler_identity(model->cache, &settings.target);
  hd_subject_push(cx, hd_format(cx, "target %s", request->target->name));
  hd_compiled compiled = hd_compile_graph(cx, graph, &settings);
  request->image = compiled.image;
  request->variant = hd_contents_add(cx, &request->ex->contents, request->target->name, &compiled);
  hd_subject_pop(cx);
  if (!request->target->is_implied) request->notes = strdup(hd_text_string(settings.notes));
}

static void release_request(void *resource) {
  plan_request *request = resource;
  hd_plan_image_destroy(&request->image);
  free(request->notes);
}

static void add_notes(hd_context *cx, exporter *ex, const char *lines) {
  for (size_t length; *lines; lines += length + (lines[length] == '\n')) {
    length = strcspn(lines, "\n");
    const char *line = hd_format(cx, "%.*s", (int)length, lines);
    if (!hd_map_get(&ex->noted, line)) hd_text_line(&ex->notes, "%s", line);
    hd_map_put(cx, &ex->noted, line, line);
  }
}

// Each plan is compiled in a context of its own, so that only its distinct weights stay in memory.
static hd_export_variant *add_variant(hd_context *cx, exporter *ex, const hd_export_target *target,
                                      const hd_tensor *inputs, hd_ranges ranges, bool *out_is_pinned) {
  plan_request *request = HD_NEW(cx, plan_request);
  *request = (plan_request){
      .ex = ex, .target = target, .inputs = inputs, .ranges = ranges, .is_pinned = out_is_pinned};
  hd_defer(cx, release_request, request);
  hd_with_scratch(cx, compile_plan, request);
  hd_plan_image_destroy(&request->image);
  if (request->notes) add_notes(cx, ex, request->notes);
  return request->variant;
}

// ---- Stored values ----

static hd_export_value *pinned_values(hd_context *cx, const hd_plan *plan, const hd_tensor *set,
                                      const bool *is_pinned) {
  const hd_given_input *given = hd_give_inputs(cx, set, (int)plan->input_count);
  hd_export_value *values = HD_ARRAY(cx, hd_export_value, plan->input_count + plan->output_count + 1);
  for (uint32_t at = 0; at < plan->input_count; at++)
    if (is_pinned[at])
      values[at] =
          (hd_export_value){given[at].data, hd_plan_tensor_bytes(&plan->inputs[at]), HD_VALUE_IS_PINNED};
  return values;
}

static void destroy_live(void *live) {
  hd_live_destroy(live);
}

static void add_sample(hd_context *cx, exporter *ex, const hd_tensor *set, const hd_export_variant *variant) {
  const hd_plan *plan = variant->plan;
  hd_tensor *inputs = HD_COPY(cx, hd_tensor, set, plan->input_count);
  hd_buffer *outputs = HD_ARRAY(cx, hd_buffer, plan->output_count);
  hd_export_value *value = variant->values;
  hd_live *live = HD_NEW(cx, hd_live);
  hd_defer(cx, destroy_live, live);
  hd_status status = hd_live_create(plan, live);
  if (!status) hd_live_set(live, set, &status);
  hd_check(cx, hd_status_prefix(status, "the sample"));
  for (uint32_t at = 0; at < plan->input_count; at++, value++) {
    hd_tensor *input = &inputs[at];
    input->size = hd_live_bytes(live, &plan->inputs[at]);
    if (!input->data) {
      void *data = hd_alloc(cx, input->size, 1);
      hd_fill_dense(input->type, hd_shape_elements(&input->shape), data, at + 1, -1, 1);
      input->data = data;
    }
    *value = (hd_export_value){input->data, input->size, value->roles | HD_VALUE_IS_SAMPLE};
  }
  for (uint32_t at = 0; at < plan->output_count; at++, value++) {
    size_t size = live->has_counts ? 0 : hd_live_bytes(live, &plan->outputs[at]);
    outputs[at] = (hd_buffer){hd_alloc(cx, size, 1), size};
    *value = (hd_export_value){outputs[at].data, size, HD_VALUE_IS_SAMPLE};
  }
  *value = (hd_export_value){live->sizes, plan->size_count * sizeof *live->sizes, HD_VALUE_IS_SAMPLE};
  hd_program *program;
  hd_subject_push(cx, "the sample");
  hd_check(cx, hd_model_compile(ex->model, inputs, ex->input_count, &program));
  hd_check(cx, hd_program_run(program, inputs, ex->input_count, outputs, (int)plan->output_count));
  for (int at = 0; hd_program_result(program, at); at++) {
    const hd_tensor *result = hd_program_result(program, at);
    variant->values[ex->input_count + at] =
        (hd_export_value){hd_copy(cx, result->data, result->size, 1), result->size, HD_VALUE_IS_SAMPLE};
  }
  hd_subject_pop(cx);
}

// ---- Sets of inputs ----

static bool serves(const exported_set *it, const hd_tensor *set, hd_ranges ranges) {
  for (uint32_t at = 0; at < it->variant->plan->input_count; at++) {
    const hd_plan_tensor *input = &it->variant->plan->inputs[at];
    const hd_export_value *value = &it->variant->values[at];
    if (input->type != set[at].type || input->shape.rank != set[at].shape.rank) return false;
    if (value->roles & HD_VALUE_IS_PINNED && value->size &&
        !(set[at].data && set[at].size >= value->size && memcmp(set[at].data, value->data, value->size) == 0))
      return false;
  }
  return !ranges.count ||
         memcmp(it->ranges.axes, ranges.axes, (size_t)ranges.count * sizeof *ranges.axes) == 0;
}

static void add_ranges(hd_context *cx, exporter *ex, const hd_tensor *set, hd_ranges ranges) {
  for (int at = 0; at < ranges.count; at++) {
    if (!ranges.axes[at].splits) continue;
    hd_ranges one = hd_copy_ranges(cx, ranges);
    hd_split_range(ranges, at, false);
    hd_split_range(one, at, true);
    add_ranges(cx, ex, set, ranges);
    add_ranges(cx, ex, set, one);
    return;
  }
  HD_EACH (it, ex->sets)
    if (serves(it, set, ranges)) return;
  if (ex->options.form == HD_EXPORT_C && hd_ranges_vary(ranges))
    hd_raise(cx, HD_INVALID, "C is for one shape of each input; a bundle or an object file can hold a range");
  hd_export_value *values = NULL;
  hd_export_variant *variant = NULL;
  bool *is_pinned = HD_ARRAY(cx, bool, ex->input_count);
  HD_EACH (target, ex->targets) {
    variant = add_variant(cx, ex, target, set, ranges, is_pinned);
    if (!values) values = pinned_values(cx, variant->plan, set, is_pinned);
    variant->values = values;
  }
  if (ex->contents.variants.count > HD_BUNDLE_MOST_VARIANTS)
    hd_raise(cx, HD_UNSUPPORTED, "a bundle holds at most %d variants", HD_BUNDLE_MOST_VARIANTS);
  HD_PUSH(cx, ex->sets, (exported_set){ranges, variant});
  if (ex->options.with_sample && hd_ranges_cover(ranges, set, ex->input_count))
    add_sample(cx, ex, set, variant);
}

static void add_set(hd_context *cx, exporter *ex, const hd_tensor *set) {
  add_ranges(cx, ex, set, hd_declared_ranges(cx, ex->model, set));
}

// ---- Files. They are opened first, so that a bad path costs no compiling. ----

static const char *find_name(hd_context *cx, const hd_export_options *options) {
  const char *name = options->name;
  if (name && (!hd_is_letter(*name) || strcmp(name, hd_as_identifier(cx, name)) != 0))
    hd_raise(cx, HD_INVALID, "the name '%s' must be a letter, and then letters, digits and underscores",
             name);
  if (name) return name;
  char *path = hd_format(cx, "%s", options->output);
  for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';) path[--length] = '\0';
  const char *last = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  name = hd_as_identifier(cx, hd_format(cx, "%.*s", (int)strcspn(last, "."), last));
  return hd_is_letter(*name) ? name : hd_format(cx, "net%s", name);
}

// Source text passes through version control, which drops all but its bytes. So it is told by its first line.
static bool was_exported(const char *path) {
  static const char *const starts[] = {"// The network \"%*[^\"]\", exported by Heddle%n",
                                       "// The kernels of \"%*[^\"]\".%n",
                                       "// The packed weights of \"%*[^\"]\". Each string%n"};
  char line[512] = "";
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), length = 0;
  if (file < 0) return false;
  bool is_read = read(file, line, sizeof line - 1) > 0;
  close(file);
  for (int at = 0; is_read && !length && at < HD_COUNT(starts); at++) sscanf(line, starts[at], &length);
  return length > 0;
}

static void open_file(hd_context *cx, exporter *ex, const char *path) {
  bool may_replace = path == ex->options.output || was_exported(path);
  ex->files[ex->file_count++] =
      hd_new_file_open(cx, ex->model, path, may_replace ? HD_PATH_IS_NAMED : HD_PATH_IS_DERIVED);
}

// It fails unless the folder is empty, as it is after an error.
static void remove_folder(void *path) {
  rmdir(path);
}

static void open_folder(hd_context *cx, exporter *ex) {
  static const char *const endings[] = {".h", ".c", "_weights.c"};
  const char *folder = ex->options.output;
  if (mkdir(folder, 0777) == 0)
    hd_defer(cx, remove_folder, hd_format(cx, "%s", folder));
  else if (errno != EEXIST)
    hd_raise(cx, HD_IO, "cannot make the folder %s: %s", folder, strerror(errno));
  for (int at = 0; at < HD_COUNT(endings); at++)
    open_file(cx, ex, hd_format(cx, "%s/%s%s", folder, ex->name, endings[at]));
}

static void open_files(hd_context *cx, exporter *ex) {
  const char *path = ex->options.output;
  if (ex->options.form != HD_EXPORT_BUNDLE) ex->name = find_name(cx, &ex->options);
  if (ex->options.form == HD_EXPORT_C) {
    open_folder(cx, ex);
    return;
  }
  open_file(cx, ex, path);
  if (ex->options.form == HD_EXPORT_BUNDLE) return;
  int stem = (int)strlen(path);
  if (stem > 2 && strcmp(path + stem - 2, ".o") == 0) stem -= 2;
  open_file(cx, ex, hd_format(cx, "%.*s.h", stem, path));
}

static void write_files(exporter *ex) {
  switch (ex->options.form) {
  case HD_EXPORT_BUNDLE: hd_write_bundle(&ex->contents, ex->files[0]); break;
  case HD_EXPORT_OBJECT: hd_write_object(&ex->contents, ex->name, ex->files[0], ex->files[1]); break;
  case HD_EXPORT_C: hd_write_c(&ex->contents, ex->name, ex->files[0], ex->files[1], ex->files[2]); break;
  }
}

// ---- The whole ----

static void choose_targets(hd_context *cx, exporter *ex) {
  const hd_export_options *options = &ex->options;
  bool is_c = options->form == HD_EXPORT_C;
  if (!is_c && !options->targets)
    hd_check(cx, hd_team_check_alone(ex->model->team, "exporting with no --target"));
  ex->targets = hd_export_targets_parse(cx, is_c && !options->targets ? "cpu" : options->targets,
                                        &ex->model->device->target, is_c ? 1 : options->threads);
  if ((int64_t)ex->targets.count * options->set_count > HD_BUNDLE_MOST_VARIANTS)
    hd_raise(cx, HD_UNSUPPORTED, "%d targets with %d sets of inputs are too many: a bundle holds %d variants",
             ex->targets.count, options->set_count, HD_BUNDLE_MOST_VARIANTS);
  if (!is_c) return;
  if (ex->model->states.count)
    hd_raise(cx, HD_UNSUPPORTED, "C source cannot hold state; a bundle or an object file can");
  if (ex->targets.count > 1 || ex->targets.items->facts.api != HD_CPU)
    hd_raise(cx, HD_INVALID,
             "C is for one cpu target, whose vectors its loops are tiled for, and not for '%s'",
             options->targets);
  if (options->set_count > 1 || options->with_sample)
    hd_raise(cx, HD_INVALID,
             "C is for one shape of each input, and holds no sample; a bundle or an object file can");
  hd_target_make_c(&ex->targets.items->facts);
}

static void make_report(hd_context *cx, exporter *ex) {
  hd_text names = {.cx = cx};
  HD_EACH (target, ex->targets) hd_text_item(&names, target->name);
  hd_export_report *report = ex->report = calloc(1, sizeof *report + names.length + 1);
  if (!report) hd_raise(cx, HD_OUT_OF_MEMORY, "there is no memory for the report of the export");
  report->targets = memcpy(report + 1, hd_text_string(&names), names.length);
  report->variant_count = ex->contents.variants.count;
  report->weight_bytes = ex->contents.weight_bytes;
  report->shared_bytes = ex->contents.shared_bytes;
  for (int at = 0; at < ex->file_count; at++) report->bytes += hd_new_file_size(ex->files[at]);
}

static void export_model(hd_context *cx, void *argument) {
  exporter *ex = argument;
  hd_model_need_graph(cx, ex->model);
  if (ex->model->settings.engines->asked == HD_ENGINE_CUDNN)
    hd_raise(cx, HD_INVALID, "an export never calls cuDNN, so --engine cudnn cannot apply");
  ex->contents = (hd_export_contents){
      .cx = cx, .precision = ex->model->settings.precision, .inputs = ex->model->file->inputs.items};
  ex->notes.cx = cx;
  ex->noted.by_text = true;
  choose_targets(cx, ex);
  open_files(cx, ex);
  for (int set = 0; set < ex->options.set_count; set++)
    add_set(cx, ex, ex->input_count ? ex->inputs + (ptrdiff_t)set * ex->input_count : NULL);
  write_files(ex);
  make_report(cx, ex);
  hd_new_files_publish(ex->files, ex->file_count);
  hd_model_set_notes(ex->model, hd_text_string(&ex->notes));
}

hd_status hd_model_export(hd_model *model, const hd_tensor *inputs, int input_count,
                          const hd_export_options *options, hd_export_report **out_report) {
  if (out_report) *out_report = NULL;
  exporter ex = {.model = model, .inputs = inputs, .input_count = input_count};
  HD_TRY(hd_read_options(options, &ex.options, sizeof ex.options));
  if (!ex.options.output || !*ex.options.output)
    return hd_status_make(HD_INVALID, "an export needs the path of its output");
  if ((unsigned)ex.options.form > HD_EXPORT_OBJECT)
    return hd_status_make(HD_INVALID, "there is no form number %d", ex.options.form);
  if (ex.options.set_count < 0)
    return hd_status_make(HD_INVALID, "there cannot be %d sets of inputs", ex.options.set_count);
  if (!ex.options.set_count) ex.options.set_count = 1;
  HD_TRY(hd_model_check_inputs(model, inputs, input_count));
  for (int set = 1; input_count && set < ex.options.set_count; set++)
    HD_TRY(hd_model_check_inputs(model, inputs + (ptrdiff_t)set * input_count, input_count));

  hd_status status = hd_model_work(model, export_model, &ex);
  if (status || !out_report)
    free(ex.report);
  else
    *out_report = ex.report;
  return status;
}
