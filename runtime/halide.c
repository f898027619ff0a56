#include "runtime/halide.h"

#include "runtime/system.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { OLDEST_SM = 50, NEWEST_SM = 999 };

// What the words of a target ask for.
typedef struct {
  bool cuda, opencl;
  int sm;
} features;

// These ask for what Heddle always does.
static bool is_moot(const char *word) {
  static const char *const words[] = {"host",          "jit",        "no_asserts", "no_bounds_query",
                                      "large_buffers", "cl_doubles", "cl_half"};
  for (size_t at = 0; at < sizeof words / sizeof *words; at++)
    if (strcmp(word, words[at]) == 0) return true;
  return false;
}

static bool read_word(const char *word, features *asked) {
  static const char capability[] = "cuda_capability_";
  if (strcmp(word, "cuda") == 0) return asked->cuda = true;
  if (strcmp(word, "opencl") == 0) return asked->opencl = true;
  if (strncmp(word, capability, strlen(capability)) != 0) return is_moot(word);
  return hd_parse_integer(word + strlen(capability), OLDEST_SM, NEWEST_SM, &asked->sm);
}

static bool read_words(const char *text, features *asked) {
  for (;; text++) {
    char word[32];
    size_t length = strcspn(text, "-");
    snprintf(word, sizeof word, "%s", text);
    if (length >= sizeof word) return false;
    word[length] = '\0';
    if (!read_word(word, asked)) return false;
    text += length;
    if (!*text) return !(asked->cuda && asked->opencl) && (asked->cuda || !asked->sm);
  }
}

hd_status hd_halide_target(const char *variable, hd_target_name *out_name) {
  const char *text = hd_environment(variable);
  features asked = {0};
  *out_name = (hd_target_name){0};
  if (!text) return NULL;
  if (!read_words(text, &asked))
    return hd_status_make(
        HD_INVALID,
        "%s is '%s', but must be host, host-cuda, host-cuda-cuda_capability_NN (from %d) or "
        "host-opencl",
        variable, text, OLDEST_SM);
  out_name->api = asked.cuda ? HD_CUDA : asked.opencl ? HD_OPENCL : HD_CPU;
  if (asked.sm)
    snprintf(out_name->text, sizeof out_name->text, "cuda:sm_%d", asked.sm);
  else
    snprintf(out_name->text, sizeof out_name->text, "%s", hd_api_name(out_name->api));
  return NULL;
}

hd_status hd_halide_debug_level(int *out_level) {
  const char *text = hd_environment("HL_DEBUG_CODEGEN");
  *out_level = 0;
  if (!text || hd_parse_integer(text, 0, INT_MAX, out_level)) return NULL;
  return hd_status_make(
      HD_INVALID,
      "HL_DEBUG_CODEGEN is '%s', but must be 0, 1 (each launch), 2 (with its loops), or 3 or "
      "more (with its source)",
      text);
}
