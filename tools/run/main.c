// heddle-run: runs a bundle on .npy files, with libheddle-runtime and libc alone. docs/bundles.md is its
// manual.
#include "compiler/base/draft.h"
#include "io/npy.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { EXIT_OK, EXIT_FAILED, EXIT_USAGE, MOST_RUNS = 1000000 };

static const char usage[] =
    "Usage: heddle-run BUNDLE [FLAGS]\n"
    "Runs a bundle that 'heddle export' wrote. With no flags, describes it.\n\n"
    "  --input [NAME=]FILE     an input, as .npy; repeat for several\n"
    "  --output [NAME=]FILE    where an output goes, as .npy; repeat for several\n"
    "  --test                  run the bundle's sample, and compare the outputs\n"
    "  --runs N                time N more runs, and print the median; with no files, on zeros\n"
    "  --device DEVICE         cpu, cuda[:N] or opencl[:N] (default: the best that the bundle has code for)\n"
    "  --threads N             threads of the cpu device (default: all)\n"
    "  --no-cache              do not keep an OpenCL driver's binaries\n"
    "  --help                  print this text\n"
    "  --version               print the version\n";

typedef const hd_tensor_info *side_getter(const hd_bundle *bundle, int variant, int index);

// The inputs or the outputs.
typedef struct side {
  const char *role;
  side_getter *get;
  const char **words; // from the command line
  int word_count, count;
  const char **paths; // for each tensor, or NULL
  io_array *arrays;
} side;

typedef struct job {
  const char *path;
  hd_bundle_options options;
  side inputs, outputs;
  int runs;
  bool tests;
  hd_bundle *bundle;
  hd_bundle_context *context;
  hd_tensor *tensors;
  hd_buffer *buffers;
} job;

// ---- Printing. Names from a bundle reach a terminal without their control characters. ----

static __attribute__((format(printf, 2, 3))) void print_line(FILE *file, const char *format, ...) {
  char line[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  for (char *c = line; *c; c++) {
    bool is_c1 = (unsigned char)c[0] == 0xC2 && ((unsigned char)c[1] & 0xE0) == 0x80;
    if (is_c1) c[1] = '?';
    if (is_c1 || (unsigned char)*c < ' ' || *c == 0x7F) *c = '?';
  }
  fprintf(file, "%s%s\n", file == stderr ? "heddle-run: " : "", line);
}

#define FAIL(...) (print_line(stderr, __VA_ARGS__), false)

static bool succeeded(hd_status status) {
  bool ok = !status || FAIL("%s", hd_status_message(status));
  hd_status_free(status);
  return ok;
}

static void *allocate(int count, size_t size) {
  void *memory = calloc((size_t)count + 1, size);
  if (memory) return memory;
  print_line(stderr, "out of memory");
  exit(EXIT_FAILED);
}

static void describe(const job *j) {
  const hd_bundle_info *info = hd_bundle_get_info(j->bundle);
  print_line(stdout, "format %d, by Heddle %s; precision %s; %.2f MB of weights", info->format_version,
             info->producer, hd_precision_name(info->precision), (double)info->weight_bytes / 1e6);
  for (int variant = 0; variant < info->variant_count; variant++) {
    const hd_variant_info *about = hd_bundle_variant(j->bundle, variant);
    print_line(stdout, "%s%s", about->target, about->has_sample ? ", with a sample" : "");
    for (const side *s = &j->inputs; s; s = s == &j->inputs ? &j->outputs : NULL) {
      const hd_tensor_info *tensor;
      for (int i = 0; (tensor = s->get(j->bundle, variant, i)); i++)
        print_line(
            stdout, "  %-6s %s: %s %s%s", s->role, tensor->name, hd_dtype_name(tensor->type),
            io_range_format(s == &j->inputs ? hd_bundle_least_shape(j->bundle, variant, i) : &tensor->shape,
                            &tensor->shape)
                .text,
            tensor->is_pinned ? ", of fixed values" : "");
    }
  }
}

// ---- The command line ----

static bool parse_count(const char *flag, const char *text, int most, int *out_count) {
  char *end;
  long count = strtol(text, &end, 10);
  *out_count = (int)count;
  return (!*end && count >= 1 && count <= most) ||
         FAIL("%s needs a whole number from 1 to %d, not \"%s\"", flag, most, text);
}

static bool is_flag(const char *word, const char *flag) {
  return strcspn(word, "=") == strlen(flag) && strncmp(word, flag, strlen(flag)) == 0;
}

// `value` is NULL at the end of the command line.
static bool parse_flag(job *j, const char *word, const char *value) {
  side *files = is_flag(word, "--input") ? &j->inputs : is_flag(word, "--output") ? &j->outputs : NULL;
  if (!files && !is_flag(word, "--device") && !is_flag(word, "--runs") && !is_flag(word, "--threads"))
    return FAIL("there is no flag %s", word);
  if (!value || !*value) return FAIL("%s needs a value", word);
  if (is_flag(word, "--runs")) return parse_count("--runs", value, MOST_RUNS, &j->runs);
  if (is_flag(word, "--threads")) return parse_count("--threads", value, INT_MAX, &j->options.threads);
  *(files ? &files->words[files->word_count++] : &j->options.device) = value;
  return true;
}

static bool parse(job *j, char **words) {
  for (bool flags_ended = false; *words; words++) {
    const char *word = *words, *equals = strchr(word, '=');
    if (flags_ended || *word != '-') {
      if (j->path) return FAIL("it takes one bundle; if \"%s\" is an input, put --input before it", word);
      j->path = word;
    } else if (strcmp(word, "--") == 0) {
      flags_ended = true;
    } else if (strcmp(word, "--test") == 0) {
      j->tests = true;
    } else if (strcmp(word, "--no-cache") == 0) {
      j->options.no_cache = true;
    } else if (!parse_flag(j, word, equals ? equals + 1 : *++words)) {
      return false;
    }
  }
  return j->path || FAIL("a bundle is needed, as in: heddle-run net.hdb --input x.npy --output y.npy");
}

// The tensor whose name and "=" start the word, or -1. Both names and paths may hold "=", so the longest
// wins.
static int find_named(const job *j, const side *s, const char *word, const char **out_path) {
  int found = -1;
  *out_path = word;
  for (int i = 0; i < s->count; i++) {
    const char *name = s->get(j->bundle, HD_ALL_VARIANTS, i)->name;
    size_t length = strlen(name);
    if (strncmp(word, name, length) != 0 || word[length] != '=' || word + length < *out_path) continue;
    found = i;
    *out_path = word + length + 1;
  }
  return found;
}

// Named files go to their tensors, and the others to the rest, in order.
static bool assign_files(const job *j, side *s, int count) {
  s->count = count;
  s->paths = allocate(count, sizeof *s->paths);
  s->arrays = allocate(count, sizeof *s->arrays);
  const char *path;
  for (int i = 0; i < s->word_count; i++) {
    int index = find_named(j, s, s->words[i], &path);
    if (index >= 0 && s->paths[index])
      return FAIL("%s \"%s\" is given twice", s->role, s->get(j->bundle, 0, index)->name);
    if (index >= 0) s->paths[index] = path;
  }
  for (int i = 0, next = 0; i < s->word_count; i++) {
    if (find_named(j, s, s->words[i], &path) >= 0) continue;
    while (next < count && s->paths[next]) next++;
    if (next == count) return FAIL("%s is one %s too many: %s has %d", path, s->role, j->path, count);
    s->paths[next] = path;
  }
  return true;
}

// ---- Files ----

static bool check_outputs(const job *j) {
  for (int i = 0; i < j->outputs.count; i++) {
    const char *path = j->outputs.paths[i];
    for (int at = 0; path && at <= j->inputs.count; at++) {
      const char *input = at < j->inputs.count ? j->inputs.paths[at] : j->path;
      if (input && hd_is_same_file(input, path))
        return FAIL("cannot write %s: it would replace the input %s", path, input);
    }
  }
  return true;
}

// It may be a pipe.
static bool read_all(FILE *file, io_bytes *bytes, io_error *error) {
  for (size_t capacity = 1 << 16;; capacity *= 2) {
    uint8_t *larger = realloc(bytes->data, capacity + 1);
    if (!larger) return IO_FAIL(error, "out of memory");
    bytes->data = larger;
    bytes->size += fread(larger + bytes->size, 1, capacity - bytes->size, file);
    larger[bytes->size] = 0;
    if (bytes->size < capacity) return !ferror(file) || IO_FAIL(error, "%s", strerror(errno));
  }
}

static bool read_input(const char *path, hd_dtype type, io_array *out_array) {
  static const char magic[] = "\x93NUMPY";
  io_bytes bytes = {0};
  io_error error;
  FILE *file = fopen(path, "rbe");
  if (!file) return FAIL("%s: %s", path, strerror(errno));
  bool ok = read_all(file, &bytes, &error) &&
            (strncmp((const char *)bytes.data, magic, strlen(magic)) == 0 ||
             IO_FAIL(&error, "it is not a .npy file; 'heddle run' reads pictures too")) &&
            io_npy_decode(bytes, out_array, &error) && io_array_convert(out_array, type, &error);
  fclose(file);
  free(bytes.data);
  return ok || FAIL("%s: %s", path, error.message);
}

static bool write_output(const char *path, io_array *array) {
  io_bytes bytes = {0};
  io_error error;
  bool ok = (array->type != HD_BF16 || io_array_convert(array, HD_F32, &error)) &&
            io_npy_encode(array, &bytes, &error) && io_file_write(path, true, bytes, &error);
  free(bytes.data);
  return ok || FAIL("cannot write %s: %s", path, error.message);
}

// ---- Running ----

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int sooner_first(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool time_runs(const job *j, hd_program *program, double open_ms) {
  const hd_program_info *info = hd_program_get_info(program);
  double *ms = allocate(j->runs, sizeof *ms);
  bool ok = succeeded(
      hd_program_time(program, j->tensors, j->inputs.count, j->buffers, j->outputs.count, j->runs, ms));
  qsort(ms, (size_t)j->runs, sizeof *ms, sooner_first);
  if (ok)
    print_line(stdout, "%s on %s: ready in %.2f ms, median %.4g ms", info->variant, info->device->id,
               open_ms + info->compile_ms, (ms[(j->runs - 1) / 2] + ms[j->runs / 2]) / 2);
  free(ms);
  return ok;
}

// A run that is only timed needs no files. Its inputs have the largest shapes of the first plan.
static bool make_zeros(const job *j, const hd_tensor_info *info, io_array *out_array) {
  if (j->inputs.word_count || j->outputs.word_count || info->is_pinned)
    return FAIL("input \"%s\" is missing: give a file with --input", info->name);
  io_error error;
  return io_array_create(info->type, &info->shape, out_array, &error) ||
         FAIL("input \"%s\": %s", info->name, error.message);
}

static bool read_inputs(job *j) {
  j->tensors = allocate(j->inputs.count, sizeof *j->tensors);
  for (int i = 0; i < j->inputs.count; i++) {
    const hd_tensor_info *info = hd_bundle_input(j->bundle, 0, i);
    io_array *array = &j->inputs.arrays[i];
    const char *path = j->inputs.paths[i];
    if (!(path ? read_input(path, info->type, array) : make_zeros(j, info, array))) return false;
    j->tensors[i] = (hd_tensor){array->type, array->shape, array->data, array->size};
  }
  return true;
}

static bool take_results(job *j, const hd_program *program) {
  for (int i = 0; hd_program_result(program, i); i++) {
    const hd_tensor *result = hd_program_result(program, i);
    io_error error;
    if (!io_array_create(result->type, &result->shape, &j->outputs.arrays[i], &error))
      return FAIL("output \"%s\": %s", hd_program_output(program, i)->name, error.message);
    if (result->size) memcpy(j->outputs.arrays[i].data, result->data, result->size);
  }
  return true;
}

static bool run(job *j, double open_ms) {
  hd_program *program;
  if (!read_inputs(j) ||
      !succeeded(hd_bundle_context_program(j->context, j->tensors, j->inputs.count, &program)))
    return false;
  j->buffers = allocate(j->outputs.count, sizeof *j->buffers);
  for (int i = 0; i < j->outputs.count; i++) {
    const hd_tensor_info *info = hd_program_output(program, i);
    io_array *array = &j->outputs.arrays[i];
    io_error error;
    if (!info->is_dynamic && !io_array_create(info->type, &info->shape, array, &error))
      return FAIL("output \"%s\": %s", info->name, error.message);
    j->buffers[i] = (hd_buffer){array->data, array->size};
  }
  if (!succeeded(hd_program_run(program, j->tensors, j->inputs.count, j->buffers, j->outputs.count)) ||
      !take_results(j, program) || (j->runs && !time_runs(j, program, open_ms)))
    return false;
  bool ok = true;
  for (int i = 0; i < j->outputs.count; i++)
    if (j->outputs.paths[i]) ok &= write_output(j->outputs.paths[i], &j->outputs.arrays[i]);
  if (!j->outputs.word_count && !j->runs)
    print_line(stderr, "it ran, and --output FILE.npy would keep the result");
  return ok;
}

static bool test(const job *j) {
  double error;
  if (!succeeded(hd_bundle_context_test(j->context, &error))) return false;
  print_line(stdout, "%s passes its test on %s, with an error of %.2g", j->path,
             hd_bundle_context_device(j->context)->id, error);
  return true;
}

static bool work(job *j) {
  double start_ms = now_ms();
  if (!succeeded(hd_bundle_open(j->path, &j->bundle))) return false;
  const hd_bundle_info *info = hd_bundle_get_info(j->bundle);
  if (!assign_files(j, &j->inputs, info->input_count) || !assign_files(j, &j->outputs, info->output_count) ||
      !check_outputs(j))
    return false;
  bool runs = j->inputs.word_count || j->outputs.word_count || j->runs;
  if (!runs && !j->tests) {
    describe(j);
    return true;
  }
  if (!succeeded(hd_bundle_context_create(j->bundle, &j->options, &j->context))) return false;
  double open_ms = now_ms() - start_ms;
  return (!j->tests || test(j)) && (!runs || run(j, open_ms));
}

static void free_side(side *s) {
  for (int i = 0; i < s->count; i++) free(s->arrays[i].data);
  free(s->arrays);
  free(s->paths);
  free(s->words);
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
    if (strcmp(argv[i], "--version") == 0) return printf("heddle-run %s\n", hd_version()) < 0;
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) return fputs(usage, stdout) < 0;
  }
  job j = {.options.struct_size = sizeof j.options,
           .inputs = {"input", hd_bundle_input, .words = allocate(argc, sizeof(char *))},
           .outputs = {"output", hd_bundle_output, .words = allocate(argc, sizeof(char *))}};
  int status = !parse(&j, argv + (argc > 0)) ? EXIT_USAGE : work(&j) ? EXIT_OK : EXIT_FAILED;
  if (status == EXIT_USAGE) fputs("See: heddle-run --help\n", stderr);
  hd_bundle_context_destroy(j.context);
  hd_bundle_close(j.bundle);
  free_side(&j.inputs);
  free_side(&j.outputs);
  free(j.tensors);
  free(j.buffers);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  print_line(stderr, "cannot write to standard output: %s", strerror(errno));
  return EXIT_FAILED;
}
