#include "cli/results.h"

#include "cli/outputs.h"
#include "cli/print.h"
#include "cli/summary.h"

#include <stdlib.h>
#include <string.h>

bool results_open(session *s, const io_labels *labels, const source *names, results *out_results) {
  results *r = out_results;
  *r = (results){.s = s, .labels = labels, .names = names};
  for (int i = 0; i < s->opts->outputs.count; i++) {
    const char *word = s->opts->outputs.items[i];
    if (is_pattern(word)) continue;
    if (has_extension(word, ".png"))
      return FAIL("%s can hold one picture: put {} in its name, as in out/{}.png, for a file for each input",
                  word);
    if (r->stacks) continue;
    r->stacks = allocate((size_t)s->output_count, sizeof *r->stacks);
    r->rooms = allocate((size_t)s->output_count, sizeof *r->rooms);
  }
  return outputs_check(s);
}

void results_close(results *r) {
  for (int i = 0; r->stacks && i < r->s->output_count; i++) free(r->stacks[i].data);
  free(r->stacks);
  free(r->rooms);
}

// As the model declares it: a first axis that does not grow with a free batch, before one that may.
static bool has_batch_later(const hd_tensor_info *input, const hd_tensor_info *output,
                            const hd_shape *shape) {
  if (input->shape.dims[0] >= 0 || output->shape.dims[0] != shape->dims[0]) return false;
  for (int axis = 1; axis < output->shape.rank; axis++)
    if (output->shape.dims[axis] < 0) return true;
  return false;
}

static bool take_part(const results *r, int index, const hd_tensor *whole, int64_t place, int64_t group) {
  session *s = r->s;
  const hd_tensor_info *declared = shown_output(s->model, index);
  const char *name = declared->name;
  hd_shape shape = whole->shape;
  if (group > 1 &&
      (!shape.rank || shape.dims[0] % group || has_batch_later(r->names->request.info, declared, &shape)))
    return FAIL("output \"%s\" is %s for a batch of %lld, so it cannot be told apart by input", name,
                io_shape_format(&shape).text, (long long)group);
  shape.dims[0] /= group;
  io_array *part = &s->outputs[index];
  io_error error;
  free(part->data);
  *part = (io_array){0};
  if (!io_array_create(whole->type, &shape, part, &error))
    return FAIL("output \"%s\": %s", name, error.message);
  if (part->size) memcpy(part->data, (const char *)whole->data + part->size * (size_t)place, part->size);
  return true;
}

// A first axis of 1 is the batch's, and grows. Any other shape gets a new one.
static bool stack(results *r, int index, const char *name) {
  const io_array *part = &r->s->outputs[index];
  io_array *all = &r->stacks[index];
  hd_shape shape = part->shape;
  bool needs_axis = !shape.rank || shape.dims[0] != 1;
  if (needs_axis && shape.rank == HD_MAX_RANK)
    return FAIL("output \"%s\" has %d axes, which leaves none for the rows: put {} in the output's name, for "
                "a file for each",
                shown_output(r->s->model, index)->name, HD_MAX_RANK);
  if (needs_axis) memmove(shape.dims + 1, shape.dims, (size_t)shape.rank++ * sizeof(int64_t));
  shape.dims[0] = r->count;
  if (r->count && (shape.rank != all->shape.rank ||
                   memcmp(shape.dims, all->shape.dims, (size_t)shape.rank * sizeof(int64_t)) != 0))
    return FAIL(
        "output \"%s\" is %s for %s, and has another shape for earlier inputs: put {} in the output's name, "
        "for a file for each",
        shown_output(r->s->model, index)->name, io_shape_format(&part->shape).text, name);
  if (all->size + part->size >= r->rooms[index]) {
    void *roomier = realloc(all->data, r->rooms[index] = 2 * all->size + part->size + 1);
    if (!roomier)
      return FAIL("the results do not fit in memory: put {} in the output's name, for a file for each");
    all->data = roomier;
  }
  if (part->size) memcpy((char *)all->data + all->size, part->data, part->size);
  shape.dims[0]++;
  *all = (io_array){part->type, shape, all->data, all->size + part->size};
  return true;
}

bool results_add(results *r, int64_t number, const hd_tensor *outputs, int64_t place, int64_t group) {
  session *s = r->s;
  item_name name = source_name(s, r->names, number);
  for (int i = 0; i < s->output_count; i++)
    if (!take_part(r, i, &outputs[i], place, group) || (r->stacks && !stack(r, i, name.text))) return false;
  if (!r->count++ && !summary_check(s, r->labels)) return false;
  if (summary_is_wanted(s->opts)) summary_print_line(s, name.text, r->labels);
  return outputs_write_patterns(s, source_stem(s, r->names, number).text);
}

bool results_finish(results *r) {
  if (!r->stacks) return true;
  for (int i = 0; i < r->s->output_count; i++) {
    free(r->s->outputs[i].data);
    r->s->outputs[i] = r->stacks[i];
    r->stacks[i] = (io_array){0};
  }
  return outputs_write(r->s);
}
