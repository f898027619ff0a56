#include "cli/session.h"

#include "cli/print.h"
#include "heddle/stream.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool can_show_progress(void) {
  const char *terminal = getenv("TERM");
  return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

// No output may replace an input. Those that are plain paths are checked here, before they cost any time.
static bool protect_inputs(const session *s) {
  const options *opts = s->opts;
  const char *inputs[] = {opts->labels, opts->expected};
  const char *outputs[] = {opts->save_weights, opts->html, opts->trace};
  bool ok = true;
  for (size_t i = 0; ok && i < sizeof inputs / sizeof *inputs; i++)
    ok = !inputs[i] || succeeded(hd_model_protect_file(s->model, inputs[i]));
  for (int i = 0; ok && i < opts->inputs.count; i++) {
    const char *path;
    split_name(s, hd_model_input, opts->inputs.items[i], &path);
    ok = succeeded(hd_model_protect_file(s->model, path));
  }
  for (size_t i = 0; ok && i < sizeof outputs / sizeof *outputs; i++)
    ok = !outputs[i] || succeeded(hd_model_check_output(s->model, outputs[i]));
  return ok;
}

bool session_write(const session *s, const char *path, bool is_named, io_bytes bytes) {
  io_error error;
  return succeeded(hd_model_check_output(s->model, path)) &&
         (io_file_write(path, is_named, bytes, &error) || FAIL("cannot write %s: %s", path, error.message));
}

bool session_open(const options *opts, session *out_session) {
  session *s = out_session;
  *s = (session){.opts = opts, .start_ms = now_ms()};
  for (int i = 0; i < opts->shapes.count; i++) {
    const char *equals = strrchr(opts->shapes.items[i], '=');
    s->has_ranges |= strstr(equals ? equals : opts->shapes.items[i], "..") != NULL;
  }
  hd_model_options model_options = {
      .struct_size = sizeof model_options,
      .device = opts->device,
      .threads = opts->threads,
      .op_paths = opts->ops.items,
      .op_path_count = opts->ops.count,
      .schedule_paths = opts->schedules.items,
      .schedule_path_count = opts->schedules.count,
      .no_cache = opts->no_cache,
      .progress = can_show_progress() ? progress_show : NULL,
      .progress_state = &s->start_ms,
      .precision = opts->precision,
      .weights = opts->weights,
      .engine = opts->engine,
      .state = opts->state,
      .allow_random_weights = opts->may_lack_weights,
      .exact_shapes = !opts->may_range,
  };
  if (!succeeded(hd_model_load(opts->model, &model_options, &s->model))) return false;
  s->ready_ms = now_ms() - s->start_ms;
  if (hd_model_has_random_weights(s->model))
    note("%s has no weights, so it gets random ones; --weights names their file", opts->model);

  s->input_count = hd_model_input_count(s->model);
  s->output_count = hd_model_output_count(s->model);
  s->inputs = allocate((size_t)s->input_count, sizeof *s->inputs);
  s->outputs = allocate((size_t)s->output_count, sizeof *s->outputs);
  s->buffers = allocate((size_t)s->output_count, sizeof *s->buffers);
  return protect_inputs(s);
}

void session_close(session *s) {
  hd_model_destroy(s->model);
  for (int i = 0; i < s->input_count; i++) free((void *)s->inputs[i].data);
  for (int i = 0; i < s->output_count; i++) free(s->outputs[i].data);
  free(s->inputs);
  free(s->outputs);
  free(s->buffers);
}

void session_print_notes(const session *s) {
  for (const char *line = hd_model_notes(s->model); *line; line += strcspn(line, "\n") + 1)
    note("%.*s", (int)strcspn(line, "\n"), line);
}

double session_share(const session *s, int device) {
  int64_t total = 0;
  for (int i = 0; i < hd_model_device_count(s->model); i++) total += hd_model_device_work(s->model, i);
  return total ? (double)hd_model_device_work(s->model, device) / (double)total : device == 0;
}

void session_name_device(const session *s) {
  const char *from_environment = getenv("HEDDLE_DEVICE");
  const hd_device_info *device = hd_model_device(s->model);
  if (!s->opts->device && !(from_environment && *from_environment))
    note("running on %s (%s)", device->id, device->name);
}

bool session_compile(session *s) {
  session_name_device(s);
  s->start_ms = now_ms();
  if (!succeeded(hd_model_compile(s->model, s->inputs, s->input_count, &s->program))) return false;
  s->ready_ms += now_ms() - s->start_ms;
  progress_clear();
  session_print_notes(s);

  for (int i = 0; i < s->output_count; i++)
    if (!session_make_room(s, i, hd_program_output(s->program, i))) return false;
  return true;
}

bool session_make_room(session *s, int index, const hd_tensor_info *info) {
  io_array room;
  io_error error;
  if (!io_array_create(info->type, &info->shape, &room, &error))
    return FAIL("output \"%s\": %s", info->name, error.message);
  free(s->outputs[index].data);
  s->outputs[index] = room;
  s->buffers[index] = (hd_buffer){room.data, room.size};
  return true;
}

bool session_take_result(session *s, int index, const hd_tensor *result) {
  if (!result) return true;
  const char *name = (s->state ? shown_output : hd_model_output)(s->model, index)->name;
  if (!session_make_room(s, index,
                         &(hd_tensor_info){.name = name, .type = result->type, .shape = result->shape}))
    return false;
  if (s->buffers[index].size) memcpy(s->buffers[index].data, result->data, s->buffers[index].size);
  s->buffers[index] = (hd_buffer){0};
  return true;
}

bool session_run(session *s) {
  hd_status status = hd_program_run(s->program, s->inputs, s->input_count, s->buffers, s->output_count);
  progress_clear(); // a dynamic model compiles as it runs
  if (hd_model_device_count(s->model) > 1) session_print_notes(s);
  bool ok = succeeded(status);
  for (int i = 0; ok && i < s->output_count; i++)
    ok = session_take_result(s, i, hd_program_result(s->program, i));
  return ok;
}

const hd_tensor_info *shown_output(const hd_model *model, int index) {
  for (int i = 0; hd_model_output(model, i); i++)
    if (!hd_model_output(model, i)->is_state && index-- == 0) return hd_model_output(model, i);
  return NULL;
}

int split_name(const session *s, side_getter *get, const char *word, const char **out_rest) {
  int found = -1;
  *out_rest = word;
  for (int i = 0; get(s->model, i); i++) {
    const char *name = get(s->model, i)->name;
    size_t length = strlen(name);
    if (strncmp(word, name, length) != 0 || word[length] != '=' || word + length < *out_rest) continue;
    found = i;
    *out_rest = word + length + 1;
  }
  return found;
}

name_list list_names(const session *s, side_getter *get) {
  name_list list = {"none"};
  size_t length = 0;
  for (int i = 0; get(s->model, i) && length < sizeof list.text; i++) {
    const hd_tensor_info *info = get(s->model, i);
    length += (size_t)snprintf(list.text + length, sizeof list.text - length, "%s\"%s\" (%s %s)",
                               i ? ", " : "", info->name, hd_dtype_name(info->type),
                               info->has_shape ? io_shape_format_named(&info->shape, info->symbols).text
                                               : "of any shape");
  }
  if (length >= sizeof list.text) memcpy(list.text + sizeof list.text - sizeof "...", "...", sizeof "...");
  return list;
}
