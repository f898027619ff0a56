// This thread reads inputs and writes results, while the stream's threads keep the devices at work.
#include "cli/many.h"

#include "cli/print.h"
#include "cli/results.h"
#include "cli/state.h"
#include "heddle/stream.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { REDRAW_MS = 100, LOG_MS = 10000 };

typedef struct many {
  session *s; // its inputs are the batch being filled
  source *sources;
  const source *leader; // the first of many inputs, which names the results
  int64_t group;        // inputs in a batch
  hd_stream *stream;
  results results;
  // The inputs that were read, in order. A batch is a run of them, and each knows its place in it.
  struct {
    int64_t number, place;
  } * read;
  int64_t read_count, done_count, filled, failures;
  double shown_ms;
} many;

bool many_are_given(session *s) {
  s->is_many = s->opts->all;
  for (int i = 0; i < s->opts->inputs.count; i++) {
    const char *path = NULL;
    split_name(s, hd_model_input, s->opts->inputs.items[i], &path);
    s->is_many |= is_folder(path);
  }
  return s->is_many;
}

// ---- Setting out ----

static bool open_sources(many *m, const input_request *requests) {
  const options *opts = m->s->opts;
  for (int i = 0; i < m->s->input_count; i++) {
    source *from = &m->sources[i];
    if (session_keeps(m->s, i)) continue;
    if (!source_open(m->s, &requests[i], from)) return false;
    for (int64_t at = 0; from->paths && opts->outputs.count && at < from->count; at++)
      if (!succeeded(hd_model_protect_file(m->s->model, from->paths[at]))) return false;
    if (!from->count) continue;
    if (!m->leader) m->leader = from;
    if (from->count != m->leader->count)
      return FAIL("%s has %" PRId64 " inputs, but %s has %" PRId64, from->request.path, from->count,
                  m->leader->request.path, m->leader->count);
  }
  if (!m->leader) return FAIL("--all is for IDX files, and no input is one");
  return !opts->index || !m->leader->paths ||
         FAIL("--index is for IDX files, and %s is a folder", m->leader->request.path);
}

// Pictures fill a batch that the model fixes. An array is taken to be a whole input, unless --batch says not.
static void choose_group(many *m) {
  const input_request *leading = &m->leader->request;
  bool has_arrays = m->leader->paths && has_extension(m->leader->paths[0], ".npy");
  bool is_fixed = leading->has_shape && leading->shape.rank == 4 && leading->shape.dims[0] > 0 && !has_arrays;
  m->group = is_fixed ? leading->shape.dims[0] : m->s->opts->batch ? m->s->opts->batch : 1;
  if (m->s->state) m->group = 1; // each input is a step, which follows the one before
  for (source *from = m->sources; m->group > 1 && from < m->sources + m->s->input_count; from++) {
    if (!from->count) continue;
    from->request.batch = 1;
    if (from->request.has_shape) from->request.shape.dims[0] = 1;
  }
}

// ---- Results ----

static void show_progress(many *m) {
  bool is_live = can_show_progress();
  if (now_ms() - m->shown_ms < (is_live ? REDRAW_MS : LOG_MS)) return;
  m->shown_ms = now_ms();
  if (is_live)
    progress_show(&m->s->start_ms, "running", (int)m->done_count, (int)m->leader->count);
  else
    note("running, %" PRId64 " of %" PRId64, m->done_count, m->leader->count);
}

static bool pull(many *m) {
  const hd_tensor *outputs;
  hd_status status = hd_stream_pull(m->stream, &outputs);
  session_print_notes(m->s);
  if (status)
    note("%s%s cannot be run", m->leader->paths ? "" : "item ",
         source_name(m->s, m->leader, m->read[m->done_count].number).text);
  if (!succeeded(status)) return false;
  do {
    if (!results_add(&m->results, m->read[m->done_count].number, outputs, m->read[m->done_count].place,
                     m->group))
      return false;
  } while (++m->done_count < m->read_count && m->read[m->done_count].place);
  show_progress(m);
  return true;
}

// In place of a push and a pull, for a model with state.
static bool step(many *m) {
  session *s = m->s;
  int64_t number = m->read[m->done_count++].number;
  if (!state_step(s)) return FAIL("%s cannot be run", source_name(s, m->leader, number).text);
  hd_tensor *outputs = allocate((size_t)s->output_count, sizeof *outputs);
  for (int i = 0; i < s->output_count; i++) {
    outputs[i] = (hd_tensor){s->outputs[i].type, s->outputs[i].shape, s->outputs[i].data, s->outputs[i].size};
    s->outputs[i] = (io_array){0};
  }
  bool ok = results_add(&m->results, number, outputs, 0, 1);
  for (int i = 0; i < s->output_count; i++) free((void *)outputs[i].data);
  free(outputs);
  show_progress(m);
  return ok;
}

// ---- Batches ----

// What the batch lacks repeats its first input, and is dropped from the results.
static bool push(many *m) {
  session *s = m->s;
  if (!m->filled) return true;
  for (int i = 0; i < s->input_count; i++) {
    size_t each = s->inputs[i].size / (size_t)m->group;
    for (int64_t place = m->filled; m->sources[i].count && place < m->group; place++)
      memcpy((char *)s->inputs[i].data + each * (size_t)place, s->inputs[i].data, each);
  }
  m->filled = 0;
  if (s->state) return step(m);
  while (hd_stream_is_full(m->stream))
    if (!pull(m)) return false;
  return succeeded(hd_stream_push(m->stream, s->inputs, s->input_count));
}

static bool fits_batch(const many *m, const hd_tensor *batch, const hd_tensor *one) {
  hd_shape shape = one->shape;
  shape.dims[0] *= m->group;
  return shape.rank == batch->shape.rank &&
         memcmp(shape.dims, batch->shape.dims, (size_t)shape.rank * sizeof(int64_t)) == 0;
}

static bool add_to_batch(many *m, const hd_tensor *ones, int64_t number) {
  session *s = m->s;
  for (int i = 0; i < s->input_count; i++)
    if (m->sources[i].count && !fits_batch(m, &s->inputs[i], &ones[i]) && !push(m)) return false;
  for (int i = 0; i < s->input_count; i++) {
    hd_tensor *batch = &s->inputs[i];
    if (!m->sources[i].count) continue;
    if (!batch->data || !fits_batch(m, batch, &ones[i])) {
      free((void *)batch->data);
      *batch = ones[i];
      batch->data = allocate((size_t)m->group, ones[i].size + 1);
      batch->size *= (size_t)m->group;
      batch->shape.dims[0] *= m->group;
    }
    if (ones[i].size)
      memcpy((char *)batch->data + ones[i].size * (size_t)m->filled, ones[i].data, ones[i].size);
  }
  m->read[m->read_count].number = number;
  m->read[m->read_count++].place = m->filled++;
  return m->filled < m->group || push(m);
}

// A file that cannot be read costs its own result alone, unless it would shift the rows of one output file,
// or leave a gap in a state.
static bool feed(many *m, int64_t number) {
  session *s = m->s;
  hd_tensor *ones = allocate((size_t)s->input_count, sizeof *ones);
  bool is_read = true;
  for (int i = 0; is_read && i < s->input_count; i++)
    is_read = !m->sources[i].count || source_load(s, &m->sources[i], number, &ones[i]);
  m->failures += !is_read;
  bool ok = is_read ? add_to_batch(m, ones, number) : !m->results.stacks && m->leader->paths && !s->state;
  for (int i = 0; i < s->input_count; i++) free((void *)ones[i].data);
  free(ones);
  return ok;
}

static void report(const many *m) {
  const hd_model *model = m->s->model;
  char shares[512] = "";
  for (int i = 0; hd_model_device_count(model) > 1 && i < hd_model_device_count(model); i++)
    snprintf(shares + strlen(shares), sizeof shares - strlen(shares), "%s %s %.0f%%", i ? "," : ";",
             hd_model_device_at(model, i)->id, 100 * session_share(m->s, i));
  double seconds = (now_ms() - m->s->start_ms) / 1e3;
  note("ran %" PRId64 " input%s in %.2f s, %.1f a second%s", m->done_count, m->done_count == 1 ? "" : "s",
       seconds, (double)m->done_count / seconds, shares);
}

static bool run_all(many *m, const io_labels *labels) {
  session *s = m->s;
  choose_group(m);
  for (int i = 0; i < s->input_count; i++)
    if (!m->sources[i].count && !session_keeps(s, i) && !source_load(s, &m->sources[i], 0, &s->inputs[i]))
      return false;
  if (!results_open(s, labels, m->leader, &m->results) ||
      !(s->state || succeeded(hd_stream_create(s->model, 0, &m->stream))))
    return false;
  session_name_device(s);
  m->read = allocate((size_t)m->leader->count, sizeof *m->read);
  m->shown_ms = s->start_ms = now_ms();
  for (int64_t number = 0; number < m->leader->count; number++)
    if (!feed(m, number) || (m->read_count && !inputs_check_flags(s))) return false;
  if (!push(m)) return false;
  while (m->stream && hd_stream_pending(m->stream))
    if (!pull(m)) return false;
  report(m);
  if (m->failures)
    return FAIL("%" PRId64 " of %" PRId64 " inputs could not be read", m->failures, m->leader->count);
  return results_finish(&m->results);
}

bool many_run(session *s, const io_labels *labels) {
  many m = {.s = s, .sources = allocate((size_t)s->input_count, sizeof *m.sources)};
  input_request *requests = inputs_request(s);
  bool ok = requests && open_sources(&m, requests) && run_all(&m, labels);
  hd_stream_destroy(m.stream);
  results_close(&m.results);
  for (int i = 0; i < s->input_count; i++) source_close(&m.sources[i]);
  free(m.read);
  free(m.sources);
  free(requests);
  return ok;
}
