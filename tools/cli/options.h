// The command line, parsed.
#ifndef HEDDLE_CLI_OPTIONS_H
#define HEDDLE_CLI_OPTIONS_H

#include "cli/values.h"
#include "heddle/export.h"
#include "io/prepare.h"

// A bit for each command, to say which take a flag.
enum {
  FOR_RUN = 1,
  FOR_BENCH = 2,
  FOR_SHOW = 4,
  FOR_DEVICES = 8,
  FOR_CACHE = 16,
  FOR_TUNE = 32,
  FOR_EXPORT = 1 << 9,
  FOR_VERIFY = 1 << 10,
  FOR_EXPLAIN = 1 << 11,
  FOR_LAYERS = 1 << 12
};

// The commands that make do with random weights.
enum { MAY_LACK_WEIGHTS = FOR_BENCH | FOR_SHOW | FOR_TUNE | FOR_VERIFY | FOR_EXPLAIN };

// Zero means that a flag was not given.
typedef struct options {
  const char *action, *model; // the operands: `show ACTION MODEL`
  word_list inputs, shapes, outputs, ops, schedules;
  const char *device, *weights, *labels, *layer, *after, *target, *save_weights;
  const char *state, *load_state, *save_state;
  hd_precision precision;
  hd_engine engine;
  bool all, with_copies, try_cudnn;
  int threads, batch, index, top, runs;
  double seconds, output_scale;
  bool json, profile, no_cache, help, may_lack_weights;
  bool may_range; // an axis that changes gets a range. Other commands measure the plan that they were asked
                  // for.
  const char *tuned_output;
  double budget;
  shard shard;
  int jobs;
  bool own_rules;
  const char *expected, *reproducer, *html, *trace;
  double tolerance;
  bool interpret;
  const char *export_output, *name;
  word_list targets;
  count_list batches;
  hd_export_form form;
  bool sample;
  io_recipe recipe;
  const char *picture_flag; // the last flag given that means nothing without a picture
} options;

typedef struct command {
  const char *name;
  unsigned bit;
  const char *actions; // "graph|loops|source", or NULL if it has none
  bool takes_model;
  const char *summary;
  bool (*run)(const options *opts);
} command;

// `arguments` follow the command's name. Prints what is wrong, if anything. Free the options either way.
bool options_parse(const command *cmd, int count, char **arguments, options *out_options);
void options_free(options *opts);

void print_usage(const command *cmd);
void print_flags(const command *cmd);

#endif
