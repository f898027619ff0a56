// The heddle command. docs/command-line.md is its manual.
#include "cli/commands.h"
#include "cli/print.h"
#include "heddle/heddle.h"

#include <errno.h>
#include <string.h>

enum { EXIT_OK, EXIT_FAILED, EXIT_USAGE };

static const command commands[] = {
    {"run", FOR_RUN, NULL, true, "Compiles a model for its inputs, and runs it.", run_command},
    {"bench", FOR_BENCH, NULL, true, "Times a model, on random inputs where none are given.", bench_command},
    {"tune", FOR_TUNE, NULL, true, "Searches for faster schedules, and writes them to a file.", tune_command},
    {"export", FOR_EXPORT, NULL, true, "Compiles a model ahead of time, into a bundle, an object file or C.",
     export_command},
    {"verify", FOR_VERIFY, NULL, true,
     "Checks each kernel against the reference, and names the first layer that departs.", verify_command},
    {"explain", FOR_EXPLAIN, NULL, true,
     "Times each kernel against the device's limits, and names its rules.", explain_command},
    {"show", FOR_SHOW, "graph|loops|source|schedule|passes", true,
     "Prints a model's graph, loop nests, generated code, translated schedule or passes.", show_command},
    {"devices", FOR_DEVICES, NULL, false, "Lists the devices that --device can choose.", devices_command},
    {"layers", FOR_LAYERS, NULL, false, "Lists the supported layers of each model format.", layers_command},
    {"cache", FOR_CACHE, "info|clear", false, "Describes or empties the cache of compiled code.",
     cache_command},
};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_overview(void) {
  puts("Heddle compiles neural networks into native kernels, and runs them.\n");
  for (const command *cmd = commands; cmd < commands + COMMAND_COUNT; cmd++) {
    print_usage(cmd);
    printf("    %s\n", cmd->summary);
  }
  puts("heddle COMMAND --help\nheddle --version\n\n"
       "MODEL is an ONNX, Caffe, Keras or .net file, or a bundle.\n"
       "Environment: HEDDLE_DEVICE, HEDDLE_NUM_THREADS, HEDDLE_CACHE_DIR.\n"
       "Exit status: 0 for success, 1 for a refused input or a failed run, 2 for wrong usage.");
}

static int execute(const command *cmd, int count, char **arguments) {
  options opts;
  int status = EXIT_OK;
  if (!options_parse(cmd, count, arguments, &opts)) {
    fprintf(stderr, "See: heddle %s --help\n", cmd->name);
    status = EXIT_USAGE;
  } else if (opts.help) {
    fputs("Usage: ", stdout);
    print_usage(cmd);
    printf("%s\n\n", cmd->summary);
    print_flags(cmd);
  } else if (!cmd->run(&opts)) {
    status = EXIT_FAILED;
  }
  options_free(&opts);
  return status;
}

static int dispatch(int argc, char **argv) {
  const char *word = argc > 1 ? argv[1] : "";
  const char *topic = argc > 2 && strcmp(word, "help") == 0 ? argv[2] : "";
  for (const command *cmd = commands; cmd < commands + COMMAND_COUNT; cmd++) {
    if (strcmp(word, cmd->name) == 0) return execute(cmd, argc - 2, argv + 2);
    if (strcmp(topic, cmd->name) == 0) return execute(cmd, 1, (char *[]){"--help"});
  }
  if (strcmp(word, "tune-worker") == 0) return succeeded(hd_tune_serve()) ? EXIT_OK : EXIT_FAILED;
  if (strcmp(word, "--version") == 0) {
    printf("heddle %s\n", hd_version());
    return EXIT_OK;
  }
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
    print_overview();
    return EXIT_OK;
  }
  if (*word)
    note("there is no command \"%s\"", word);
  else
    note("a command is needed, as in: heddle run model.onnx --input photo.jpg");
  fputs("See: heddle --help\n", stderr);
  return EXIT_USAGE;
}

int main(int argc, char **argv) {
  setvbuf(stderr, NULL, _IOLBF, 0); // messages are escaped a character at a time
  int status = dispatch(argc, argv);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  note("cannot write to standard output: %s", strerror(errno));
  return EXIT_FAILED;
}
