#include "cli/summary.h"

#include "cli/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEFAULT_TOP = 5, SHOWN_VALUES = 8, IMAGENET_CLASSES = 1000, SHOWN_ROWS = 20 };

// Wide enough for probabilities that were rounded to 16 bits.
#define SUM_TOLERANCE 5e-3

typedef struct score {
  int64_t index;
  double value;
} score;

static size_t element_count(const io_array *array) {
  return array->size / hd_dtype_size(array->type);
}

int64_t count_classes(const io_array *output) {
  if (!io_type_is_float(output->type) || output->size == 0) return 0;
  int64_t classes = 0;
  for (int axis = output->shape.rank > 1; axis < output->shape.rank; axis++) {
    if (output->shape.dims[axis] == 1) continue;
    if (classes) return 0;
    classes = output->shape.dims[axis];
  }
  return classes;
}

static int higher_first(const void *left, const void *right) {
  const score *a = left, *b = right;
  if (a->value != b->value) return a->value > b->value ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

static bool are_probabilities(const io_array *output, int64_t classes) {
  long double sum = 0;
  for (size_t i = 0; i < element_count(output); i++) {
    if (io_array_get(output, i) < 0) return false;
    sum += io_array_get(output, i);
    if ((i + 1) % (size_t)classes) continue;
    if (fabsl(sum - 1) > SUM_TOLERANCE) return false;
    sum = 0;
  }
  return true;
}

// Scores that are not probabilities are shown with their softmax.
static void print_top(score *scores, int64_t classes, int64_t top, int64_t item, bool probabilities,
                      char **names) {
  qsort(scores, (size_t)classes, sizeof *scores, higher_first);
  double total = 0;
  for (int64_t i = 0; i < classes; i++) total += exp(scores[i].value - scores[0].value);
  for (const score *at = scores; at < scores + top && at < scores + classes; at++) {
    if (item >= 0) printf("  %4" PRId64, item);
    printf("  %5" PRId64, at->index);
    if (probabilities)
      printf("  %10.2f%%", 100 * at->value);
    else
      printf("  %10.5g  %6.2f%%", at->value, 100 * exp(at->value - scores[0].value) / total);
    if (names) {
      fputs("  ", stdout);
      print_name(stdout, names[at->index]);
    }
    putchar('\n');
  }
}

static void print_classes(const io_array *output, int64_t classes, int top, const io_labels *labels) {
  int64_t items = (int64_t)element_count(output) / classes;
  bool probabilities = are_probabilities(output, classes);
  char **names = labels->count == classes ? labels->names : NULL;
  if (!top) top = items == 1 ? DEFAULT_TOP : 1;
  printf("%s  class  %s%s\n", items == 1 ? "" : "  item",
         probabilities ? "probability" : "     score  softmax", names ? "  label" : "");
  score *scores = allocate((size_t)classes, sizeof *scores);
  for (int64_t item = 0; item < items; item++) {
    for (int64_t i = 0; i < classes; i++)
      scores[i] = (score){i, (double)io_array_get(output, (size_t)(item * classes + i))};
    print_top(scores, classes, top, items == 1 ? -1 : item, probabilities, names);
  }
  free(scores);
}

static void print_values(const io_array *output) {
  size_t count = element_count(output), finite = 0;
  int digits = io_type_is_float(output->type) ? 6 : 20;
  fputs("  values", stdout);
  for (size_t i = 0; i < count && i < SHOWN_VALUES; i++) printf(" %.*Lg", digits, io_array_get(output, i));
  puts(count > SHOWN_VALUES ? " ..." : "");
  if (count <= SHOWN_VALUES) return;

  long double least = INFINITY, most = -INFINITY, sum = 0;
  for (size_t i = 0; i < count; i++) {
    long double value = io_array_get(output, i);
    if (!isfinite(value)) continue;
    least = fminl(least, value);
    most = fmaxl(most, value);
    sum += value;
    finite++;
  }
  if (finite) printf("  min %.*Lg, mean %.6Lg, max %.*Lg\n", digits, least, sum / finite, digits, most);
  if (finite < count) printf("  %zu of %zu values are infinite or NaN\n", count - finite, count);
}

// Short rows whose number depends on data, such as detections. Otherwise a single one would pass for scores.
static bool is_table(const session *s, int index) {
  const hd_shape *shape = &s->outputs[index].shape;
  return !s->state && hd_program_output(s->program, index)->is_dynamic && shape->rank == 4 &&
         shape->dims[0] == 1 && shape->dims[1] == 1 && shape->dims[3] <= SHOWN_VALUES;
}

static void print_rows(const io_array *output) {
  int64_t rows = output->shape.dims[2], columns = output->shape.dims[3];
  for (int64_t row = 0; row < rows && row < SHOWN_ROWS; row++) {
    for (int64_t at = 0; at < columns; at++)
      printf(" %9.4Lg", io_array_get(output, (size_t)(row * columns + at)));
    putchar('\n');
  }
  if (rows > SHOWN_ROWS) printf("  and %" PRId64 " more rows\n", rows - SHOWN_ROWS);
}

// Minus infinity is a fair score, for a class that is ruled out.
static bool can_rank(const io_array *output) {
  for (size_t i = 0; i < element_count(output); i++)
    if (!(io_array_get(output, i) < INFINITY)) return false;
  return true;
}

void summary_print(const session *s, const io_labels *labels) {
  for (int i = 0; i < s->output_count; i++) {
    const io_array *output = &s->outputs[i];
    print_name(stdout, shown_output(s->model, i)->name);
    printf(": %s %s\n", hd_dtype_name(output->type), io_shape_format(&output->shape).text);
    int64_t classes = count_classes(output);
    if (is_table(s, i))
      print_rows(output);
    else if (classes && can_rank(output))
      print_classes(output, classes, s->opts->top, labels);
    else if (output->size)
      print_values(output);
  }
}

static void print_best(const io_array *output, int64_t classes, int top, const io_labels *labels) {
  score *scores = allocate((size_t)classes, sizeof *scores);
  for (int64_t i = 0; i < classes; i++) scores[i] = (score){i, (double)io_array_get(output, (size_t)i)};
  qsort(scores, (size_t)classes, sizeof *scores, higher_first);
  for (const score *at = scores; at < scores + (top ? top : 1) && at < scores + classes; at++) {
    printf("\t%" PRId64 "\t%.6g", at->index, at->value);
    if (labels->count != classes) continue;
    putchar('\t');
    print_name(stdout, labels->names[at->index]);
  }
  free(scores);
}

void summary_print_line(const session *s, const char *name, const io_labels *labels) {
  if (isatty(STDOUT_FILENO)) progress_clear();
  print_name(stdout, name);
  for (const io_array *output = s->outputs; output < s->outputs + s->output_count; output++) {
    size_t count = element_count(output);
    if (count && count_classes(output) == (int64_t)count && can_rank(output)) {
      print_best(output, (int64_t)count, s->opts->top, labels);
    } else if (count && count <= SHOWN_VALUES) {
      for (size_t i = 0; i < count; i++)
        printf("\t%.*Lg", io_type_is_float(output->type) ? 6 : 20, io_array_get(output, i));
    } else {
      printf("\t%s %s", hd_dtype_name(output->type), io_shape_format(&output->shape).text);
    }
  }
  putchar('\n');
}

// ---- Before printing ----

static bool has_classes(const session *s, int64_t count) {
  for (int i = 0; i < s->output_count; i++)
    if (count_classes(&s->outputs[i]) == count) return true;
  return false;
}

static bool check_labels(const session *s, const io_labels *labels) {
  if (!labels->count || has_classes(s, labels->count)) return true;
  for (int i = 0; i < s->output_count; i++)
    if (count_classes(&s->outputs[i]))
      return FAIL("%s has %" PRId64 " labels, but output \"%s\" has %" PRId64 " classes", s->opts->labels,
                  labels->count, shown_output(s->model, i)->name, count_classes(&s->outputs[i]));
  return FAIL("--labels does not apply: no output of %s is a list of scores", s->opts->model);
}

bool summary_check(const session *s, const io_labels *labels) {
  if (!check_labels(s, labels)) return false;
  if (s->has_picture && !s->opts->picture_flag && has_classes(s, IMAGENET_CLASSES))
    note("if this model was trained on ImageNet, --imagenet prepares pictures the usual way");
  return true;
}

bool summary_is_wanted(const options *opts) {
  return !opts->outputs.count || opts->labels || opts->top;
}
