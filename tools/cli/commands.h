// The commands. Each prints its own errors, and returns whether it succeeded.
#ifndef HEDDLE_CLI_COMMANDS_H
#define HEDDLE_CLI_COMMANDS_H

#include "cli/options.h"

bool run_command(const options *opts);
bool bench_command(const options *opts);
bool tune_command(const options *opts);
bool verify_command(const options *opts);
bool export_command(const options *opts);
bool explain_command(const options *opts);
bool show_command(const options *opts);
bool devices_command(const options *opts);
bool layers_command(const options *opts);
bool cache_command(const options *opts);

#endif
