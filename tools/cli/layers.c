#include "cli/commands.h"
#include "cli/print.h"
#include "heddle/heddle.h"

#include <stdlib.h>

bool layers_command(const options *opts) {
  (void)opts;
  char *text = NULL;
  if (!succeeded(hd_layers_describe(&text))) return false;
  fputs(text, stdout);
  free(text);
  return true;
}
