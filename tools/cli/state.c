#include "cli/state.h"

#include "cli/inputs.h"
#include "cli/print.h"

#include <stdlib.h>
#include <string.h>

// ---- The first values ----

static bool write_state(const session *s, const char *name, const hd_tensor *values, const char *path) {
  for (int i = 0; hd_session_state(s->state, i); i++)
    if (strcmp(hd_session_state(s->state, i)->name, name) == 0)
      return succeeded(hd_session_write(s->state, i, values));
  return FAIL("%s has an array \"%s\", which is no state of %s", path, name, s->opts->model);
}

static bool load_archive(const session *s, const char *path) {
  io_archive archive = {0};
  bool ok = inputs_read_archive(path, &archive);
  int count = hd_session_state_count(s->state);
  if (ok && archive.count < count) ok = FAIL("%s has %d of the %d states", path, archive.count, count);
  for (int i = 0; ok && i < archive.count; i++) {
    io_array *array = &archive.arrays[i];
    io_error error;
    for (int k = 0; ok && k < count; k++)
      if (strcmp(hd_session_state(s->state, k)->name, archive.names[i]) == 0)
        ok = io_array_convert(array, hd_session_state(s->state, k)->type, &error) ||
             FAIL("%s: \"%s\": %s", path, archive.names[i], error.message);
    ok = ok && write_state(s, archive.names[i],
                           &(hd_tensor){array->type, array->shape, array->data, array->size}, path);
  }
  io_archive_free(&archive);
  return ok;
}

static bool load_files(session *s) {
  input_request *requests = inputs_request(s);
  bool ok = requests;
  for (const input_request *r = requests; ok && r < requests + s->input_count; r++) {
    if (!r->info->is_state || !r->path) continue;
    hd_tensor values = {0};
    ok = input_read(s, r, &values) && write_state(s, r->info->name, &values, r->path);
    free((void *)values.data);
  }
  free(requests);
  return ok;
}

bool state_open(session *s) {
  const options *opts = s->opts;
  bool is_wanted = opts->load_state || opts->save_state;
  for (int i = 0; i < s->input_count; i++) is_wanted |= hd_model_input(s->model, i)->is_state;
  if (!is_wanted) return true;
  if (!succeeded(hd_model_session(s->model, &s->state))) return false;
  s->output_count = hd_session_output_count(s->state);
  // The state that is saved may replace the one that was loaded, but nothing else may.
  bool is_replaced = opts->load_state && opts->save_state && strcmp(opts->load_state, opts->save_state) == 0;
  if (opts->load_state && !is_replaced && !succeeded(hd_model_protect_file(s->model, opts->load_state)))
    return false;
  if (opts->save_state && !succeeded(hd_model_check_output(s->model, opts->save_state))) return false;
  return (!opts->load_state || load_archive(s, opts->load_state)) && load_files(s);
}

// ---- Running ----

static bool run_step(session *s, const hd_tensor *inputs, int count) {
  bool compiles = !hd_session_has_program(s->state, inputs, count);
  hd_status status = hd_session_prepare(s->state, inputs, count);
  progress_clear();
  if (!succeeded(status)) return false;
  if (compiles) session_print_notes(s);
  for (int i = 0; i < s->output_count; i++)
    if (!session_make_room(s, i, hd_session_output(s->state, i))) return false;
  if (!succeeded(hd_session_run(s->state, inputs, count, s->buffers, s->output_count))) return false;
  for (int i = 0; i < s->output_count; i++)
    if (!session_take_result(s, i, hd_session_result(s->state, i))) return false;
  return true;
}

bool state_step(session *s) {
  hd_tensor *inputs = allocate((size_t)s->input_count, sizeof *inputs);
  int count = 0;
  for (int i = 0; i < s->input_count; i++)
    if (!hd_model_input(s->model, i)->is_state) inputs[count++] = s->inputs[i];
  bool ok = run_step(s, inputs, count);
  free(inputs);
  return ok;
}

// ---- Saving ----

static bool read_state(const session *s, int index, io_array *out_array) {
  const hd_tensor_info *info = hd_session_state(s->state, index);
  io_error error;
  if (!io_array_create(info->type, &info->shape, out_array, &error))
    return FAIL("state \"%s\": %s", info->name, error.message);
  return succeeded(hd_session_read(s->state, index, (hd_buffer){out_array->data, out_array->size})) &&
         (info->type != HD_BF16 || io_array_convert(out_array, HD_F32, &error) || FAIL("%s", error.message));
}

bool state_save(const session *s) {
  const char *path = s->opts->save_state;
  if (!path) return true;
  int count = hd_session_state_count(s->state);
  const char **names = allocate((size_t)count, sizeof *names);
  io_array *arrays = allocate((size_t)count, sizeof *arrays);
  bool ok = true;
  for (int i = 0; ok && i < count; i++) {
    names[i] = hd_session_state(s->state, i)->name;
    ok = read_state(s, i, &arrays[i]);
  }
  io_bytes bytes = {0};
  io_error error;
  ok = ok &&
       (io_npz_encode(names, arrays, count, &bytes, &error) ||
        FAIL("cannot write %s: %s", path, error.message)) &&
       session_write(s, path, true, bytes);
  free(bytes.data);
  for (int i = 0; i < count; i++) free(arrays[i].data);
  free(arrays);
  free(names);
  return ok;
}
