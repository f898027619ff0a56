#include "cli/options.h"

#include "cli/print.h"

#include <stdlib.h>
#include <string.h>

typedef struct flag {
  const char *name, *value; // a flag with no value sets a bool
  unsigned traits;          // the commands that take it, and NEEDS_PICTURE
  value_parser *parse;
  size_t offset;
  const char *help;
} flag;

enum {
  NEEDS_PICTURE = 1 << 16,
  FOR_MODELS = FOR_RUN | FOR_BENCH | FOR_SHOW | FOR_TUNE | FOR_VERIFY | FOR_EXPLAIN | FOR_EXPORT,
  FOR_PICTURES = FOR_MODELS | NEEDS_PICTURE,
  FOR_ALL = FOR_MODELS | FOR_DEVICES | FOR_CACHE | FOR_LAYERS,
};

#define AT(field) offsetof(options, field)

// clang-format off
static const flag flags[] = {
  {"--input", "[NAME=]FILE", FOR_MODELS, parse_listed, AT(inputs), "an input: .npy, PNG, JPEG or IDX; repeat for several"},
  {"--all", NULL, FOR_RUN, NULL, AT(all), "run every item of an IDX file; a folder as --input needs no flag"},
  {"--output", "[NAME=]FILE", FOR_RUN, parse_output, AT(outputs), ".npz for all outputs, .npy or .png for one; else a summary prints"},
  {"--output-scale", "X", FOR_RUN, parse_positive, AT(output_scale), "multiplies a .png output (default 255 for floats, else 1)"},
  {"--labels", "FILE", FOR_RUN, parse_word, AT(labels), "the names of the classes, one on each line"},
  {"--top", "N", FOR_RUN, parse_count, AT(top), "how many classes the summary shows (default 5, or 1 for a batch)"},
  {"--load-state", "FILE.npz", FOR_RUN, parse_word, AT(load_state), "the states to start from (default: empty, or zeros)"},
  {"--save-state", "FILE.npz", FOR_RUN, parse_word, AT(save_state), "where the states go after the last run"},
  {"--seconds", "S", FOR_BENCH, parse_positive, AT(seconds), "how long to measure (default 1)"},
  {"--runs", "N", FOR_BENCH, parse_count, AT(runs), "how many runs to measure, in place of --seconds"},
  {"--profile", NULL, FOR_BENCH, NULL, AT(profile), "also time each launch"},
  {"--with-copies", NULL, FOR_BENCH, NULL, AT(with_copies), "time whole runs on host memory, by the host's clock"},
  {"--budget", "SECONDS", FOR_TUNE, parse_positive, AT(budget), "how long to tune; needed"},
  {"--output", "FILE.sched", FOR_TUNE, parse_word, AT(tuned_output), "where the result goes, and what a second run goes on from; needed"},
  {"--shard", "I/N", FOR_TUNE, parse_shard, AT(shard), "tune part I of N, counted from 1"},
  {"--jobs", "N", FOR_TUNE, parse_count, AT(jobs), "processes that compile (default: one a core)"},
  {"--try-cudnn", NULL, FOR_TUNE, NULL, AT(try_cudnn), "also try cuDNN for each layer that it can run"},
  {"--own-rules", NULL, FOR_TUNE, NULL, AT(own_rules), "where a rule of yours fits, do not try the built-in ones"},
  {"--expected", "FILE.npz", FOR_VERIFY, parse_word, AT(expected), "the training framework's tensors, and its inputs, by name"},
  {"--tolerance", "X", FOR_VERIFY, parse_positive, AT(tolerance), "the relative error allowed (default: by the precision)"},
  {"--interpret", NULL, FOR_VERIFY, NULL, AT(interpret), "interpret large layers too, in double, which is slow"},
  {"--reproducer", "FOLDER", FOR_VERIFY, parse_word, AT(reproducer), "write the first layer that departs as a small model"},
  {"--seconds", "S", FOR_EXPLAIN, parse_positive, AT(seconds), "how long to measure (default 0.5)"},
  {"--html", "FILE", FOR_EXPLAIN, parse_word, AT(html), "write a page with plots, loop nests and source"},
  {"--trace", "FILE", FOR_EXPLAIN, parse_word, AT(trace), "write a timeline for Perfetto"},
  {"--output", "PATH", FOR_EXPORT, parse_word, AT(export_output), "the bundle, the object file, or the folder for C; needed"},
  {"--target", "LIST", FOR_EXPORT, parse_listed, AT(targets), "such as cpu,cpu:avx2,cpu:aarch64,cuda:sm_90,opencl; none need be present"},
  {"--emit", "FORM", FOR_EXPORT, parse_form, AT(form), "bundle (default), c or object"},
  {"--name", "NAME", FOR_EXPORT, parse_word, AT(name), "what C names start with (default: from --output)"},
  {"--sample", NULL, FOR_EXPORT, NULL, AT(sample), "store the inputs, or random ones, and their outputs for heddle-run --test"},
  {"--batch", "N[,N]...", FOR_EXPORT, parse_counts, AT(batches), "extents of a free first axis, each with a plan (default 1)"},
  {"--json", NULL, FOR_BENCH | FOR_TUNE | FOR_EXPORT | FOR_VERIFY | FOR_EXPLAIN | FOR_DEVICES | FOR_CACHE, NULL, AT(json), "print JSON"},
  {"--layer", "NAME", FOR_SHOW, parse_word, AT(layer), "show this layer alone"},
  {"--after", "PASS", FOR_SHOW, parse_word, AT(after), "with passes: print what this pass leaves"},
  {"--save-weights", "FILE", FOR_SHOW, parse_word, AT(save_weights), "with graph: write its weights as safetensors, so that the text runs as a .net"},
  {"--target", "TARGET", FOR_SHOW, parse_word, AT(target), "cpu, cuda[:sm_NN] or opencl, whether or not it is present"},
  {"--shape", "[NAME=]SHAPE", FOR_MODELS, parse_shape, AT(shapes), "an input's shape, such as 1x3x224x224, or range, such as 1..8x1..512; repeat for several"},
  {"--batch", "N", FOR_MODELS & ~FOR_EXPORT, parse_count, AT(batch), "the extent of a free first axis (default 1)"},
  {"--device", "DEVICE", FOR_MODELS, parse_word, AT(device), "cpu, cuda[:N], opencl[:N], a name or a UUID; several with commas"},
  {"--threads", "N", FOR_MODELS, parse_count, AT(threads), "threads of the cpu device (default: all)"},
  {"--precision", "P", FOR_MODELS, parse_precision, AT(precision), "f32 (default), tf32, f16 or bf16; sums are always f32"},
  {"--engine", "ENGINE", FOR_MODELS, parse_engine, AT(engine), "cudnn for every layer that it can run, or heddle for none"},
  {"--weights", "FILE", FOR_MODELS, parse_word, AT(weights), "for a format that keeps them apart, such as a .caffemodel"},
  {"--ops", "PATH", FOR_MODELS, parse_listed, AT(ops), "your own op file, or a folder of them; may repeat"},
  {"--schedule", "PATH", FOR_MODELS, parse_listed, AT(schedules), "your own schedule file, or a folder of them; may repeat"},
  {"--state", "PAIRS", FOR_MODELS, parse_word, AT(state), "outputs that feed inputs: auto, or IN=OUT with commas, and * for any text"},
  {"--no-cache", NULL, FOR_MODELS, NULL, AT(no_cache), "neither read nor write the cache"},
  {"--index", "N", FOR_MODELS, parse_index, AT(index), "the item of an IDX file, from 0"},
  {"--imagenet", NULL, FOR_PICTURES, NULL, AT(recipe.imagenet), "ImageNet's usual resize, centre crop, mean and std"},
  {"--resize", "N|HxW", FOR_PICTURES, parse_resize, AT(recipe.resize), "resize a picture: its shorter side to N, or exactly"},
  {"--crop", "N|HxW", FOR_PICTURES, parse_crop, AT(recipe.crop), "then keep its centre"},
  {"--scale", "X", FOR_PICTURES, parse_positive, AT(recipe.scale), "multiply its values of 0 to 255 (default: the model's, or 1/255)"},
  {"--mean", "X[,Y,Z]", FOR_PICTURES, parse_mean, AT(recipe.mean), "then subtract, in the model's channel order"},
  {"--std", "X[,Y,Z]", FOR_PICTURES, parse_std, AT(recipe.std), "then divide"},
  {"--invert", NULL, FOR_PICTURES, NULL, AT(recipe.invert), "swap its light and dark first"},
  {"--channels", "ORDER", FOR_MODELS, parse_colours, AT(recipe.colours), "the model's channels: rgb, bgr or grey"},
  {"--layout", "LAYOUT", FOR_MODELS, parse_layout, AT(recipe.layout), "nchw or nhwc, where the model's shape does not tell"},
  {"--help", NULL, FOR_ALL, NULL, AT(help), "print this text"},
};
// clang-format on

enum { FLAG_COUNT = sizeof flags / sizeof *flags, HELP_COLUMN = 26 };

// Two commands may each have a flag of one name. With no command, any will do.
static const flag *find_flag(const command *cmd, const char *word) {
  if (strcmp(word, "-h") == 0) word = "--help";
  size_t length = strcspn(word, "=");
  for (const flag *f = flags; f < flags + FLAG_COUNT; f++)
    if (strlen(f->name) == length && strncmp(f->name, word, length) == 0 && (!cmd || f->traits & cmd->bit))
      return f;
  return NULL;
}

// Reads `--name`, `--name VALUE` or `--name=VALUE`, and leaves `*at` on the last word that it took.
static bool parse_flag(const command *cmd, int count, char **arguments, int *at, options *opts) {
  const char *word = arguments[*at], *equals = strchr(word, '=');
  const flag *f = find_flag(cmd, word);
  if (!f) return FAIL("%s has no flag %.*s", cmd->name, (int)strcspn(word, "="), word);
  void *field = (char *)opts + f->offset;
  if (f->traits & NEEDS_PICTURE) opts->picture_flag = f->name;
  if (!f->value) {
    *(bool *)field = true;
    return !equals || FAIL("%s takes no value", f->name);
  }
  if (!equals && (*at + 1 == count || find_flag(NULL, arguments[*at + 1])))
    return FAIL("%s needs a value: %s", f->name, f->value);
  const char *value = equals ? equals + 1 : arguments[++*at];
  const char *expected = f->parse(value, field);
  return !expected || FAIL("%s needs %s, not \"%s\"", f->name, expected, value);
}

static bool is_one_of(const char *word, const char *choices) {
  for (size_t length = 0; *choices; choices += length + (choices[length] == '|')) {
    length = strcspn(choices, "|");
    if (strlen(word) == length && strncmp(word, choices, length) == 0) return true;
  }
  return false;
}

static bool parse_operand(const command *cmd, const char *word, options *opts) {
  if (cmd->actions && !opts->action) {
    opts->action = word;
    return is_one_of(word, cmd->actions) || FAIL("%s needs %s, not \"%s\"", cmd->name, cmd->actions, word);
  }
  if (!cmd->takes_model) return FAIL("%s does not take \"%s\"", cmd->name, word);
  if (opts->model)
    return FAIL("%s takes one model; if \"%s\" is an input, put --input before it", cmd->name, word);
  opts->model = word;
  return true;
}

static bool check_together(const command *cmd, const options *opts) {
  if (cmd->actions && !opts->action) return FAIL("%s needs %s", cmd->name, cmd->actions);
  if (cmd->takes_model && !opts->model) return FAIL("%s needs a model file", cmd->name);
  if (cmd->bit == FOR_TUNE && !(opts->budget > 0 && opts->tuned_output))
    return FAIL("tune needs --budget SECONDS and --output FILE.sched");
  if (opts->save_weights && (strcmp(opts->action, "graph") != 0 || opts->layer))
    return FAIL("--save-weights goes with show graph, and without --layer");
  if (opts->after && strcmp(opts->action, "passes") != 0) return FAIL("--after goes with show passes");
  if (cmd->bit == FOR_EXPORT && !opts->export_output) return FAIL("export needs --output PATH");
  if (opts->name && opts->form == HD_EXPORT_BUNDLE) return FAIL("--name is for --emit c and --emit object");
  if (opts->runs && opts->seconds > 0) return FAIL("give --runs or --seconds, not both");
  return true;
}

bool options_parse(const command *cmd, int count, char **arguments, options *out_options) {
  options *opts = out_options;
  *opts = (options){.may_lack_weights = cmd->bit & MAY_LACK_WEIGHTS, .may_range = cmd->bit == FOR_RUN};
  word_list *lists[] = {&opts->inputs, &opts->shapes,    &opts->outputs,
                        &opts->ops,    &opts->schedules, &opts->targets};
  for (size_t i = 0; i < sizeof lists / sizeof(word_list *); i++)
    lists[i]->items = allocate((size_t)count, sizeof(char *));

  bool flags_ended = false;
  for (int at = 0; at < count; at++) {
    const char *word = arguments[at];
    if (!flags_ended && strcmp(word, "--") == 0)
      flags_ended = true;
    else if (!(!flags_ended && word[0] == '-' ? parse_flag(cmd, count, arguments, &at, opts)
                                              : parse_operand(cmd, word, opts)))
      return false;
    if (opts->help) return true;
  }
  return check_together(cmd, opts);
}

void options_free(options *opts) {
  free(opts->inputs.items);
  free(opts->shapes.items);
  free(opts->outputs.items);
  free(opts->ops.items);
  free(opts->schedules.items);
  free(opts->targets.items);
}

void print_usage(const command *cmd) {
  printf("heddle %s%s%s%s [FLAGS]\n", cmd->name, cmd->actions ? " " : "", cmd->actions ? cmd->actions : "",
         cmd->takes_model ? " MODEL" : "");
}

void print_flags(const command *cmd) {
  for (const flag *f = flags; f < flags + FLAG_COUNT; f++) {
    if (!(f->traits & cmd->bit)) continue;
    int width = printf("  %s %s", f->name, f->value ? f->value : "");
    printf("%*s%s\n", HELP_COLUMN - width, "", f->help);
  }
}
