#include "cli/commands.h"
#include "cli/print.h"
#include "heddle/heddle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static json_t *info_as_json(const hd_cache_info *info) {
  json_t *report = json_object();
  json_object_set_new(report, "folder", json_name(info->dir));
  json_object_set_new(report, "bytes", json_integer((json_int_t)info->bytes));
  json_object_set_new(report, "limit_bytes", json_integer((json_int_t)info->limit_bytes));
  json_object_set_new(report, "models", json_integer(info->models));
  json_object_set_new(report, "plans", json_integer(info->plans));
  json_object_set_new(report, "kernels", json_integer(info->kernels));
  json_object_set_new(report, "weights", json_integer(info->weights));
  return report;
}

static void print_info(const hd_cache_info *info) {
  fputs("folder   ", stdout);
  print_name(stdout, info->dir);
  printf("\nsize     %.1f MiB of at most %.0f MiB\n", (double)info->bytes / (1 << 20),
         (double)info->limit_bytes / (1 << 20));
  printf("models   %" PRId64 "\nplans    %" PRId64 "\nkernels  %" PRId64 "\n", info->models, info->plans,
         info->kernels);
  printf("weights  %" PRId64 "\n", info->weights);
}

// Clearing also describes what is left.
bool cache_command(const options *opts) {
  if (strcmp(opts->action, "clear") == 0 && !succeeded(hd_cache_clear(NULL))) return false;
  hd_cache_info *info = NULL;
  if (!succeeded(hd_cache_inspect(NULL, &info))) return false;
  bool ok = !opts->json || print_json(info_as_json(info));
  if (!opts->json) print_info(info);
  free(info);
  return ok;
}
