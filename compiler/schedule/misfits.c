#include "compiler/schedule/misfits.h"

#include <stdarg.h>
#include <stdio.h>

#include "compiler/base/text.h"

// Shapes are all that an instance before fusion is sure to share with the one in its kernel.
static void add_shapes(hd_text *text, const hd_instance *instance) {
  HD_EACH (input, instance->inputs) {
    const hd_domain *axes = &input->func->axes;
    hd_text_item(text,
                 hd_constant_print(text->cx, hd_constant_integers(text->cx, axes->extents, axes->count)));
  }
  if (!instance->op)
    HD_EACH (link, instance->children) add_shapes(text, *link);
}

static const char *use_of(hd_context *cx, const hd_rule *rule, const hd_instance *instance) {
  hd_text text = {.cx = cx};
  hd_text_add(&text, "%p", (const void *)rule);
  add_shapes(&text, instance);
  return hd_text_string(&text);
}

bool hd_is_misfit(hd_context *cx, const hd_misfits *misfits, const hd_rule *rule,
                  const hd_instance *instance) {
  return rule->says_fits && misfits->known.count && hd_map_get(&misfits->known, use_of(cx, rule, instance));
}

void hd_put_on_trial(hd_context *cx, hd_misfits *misfits, hd_kernel *kernel, const hd_rule *rule,
                     const hd_instance *instance) {
  if (!rule->says_fits) return;
  kernel->on_trial = use_of(cx, rule, instance);
  kernel->misfits = misfits;
}

void hd_raise_misfit(hd_context *cx, const hd_kernel *kernel, hd_location where, const char *format, ...) {
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (kernel->misfits) kernel->misfits->latest = kernel->on_trial;
  hd_raise_at(cx, where, "%s", message);
}

bool hd_pass_over_misfit(hd_context *cx, hd_misfits *misfits) {
  const char *use = misfits->latest;
  if (!use || hd_map_get(&misfits->known, use)) return false;
  misfits->known.by_text = true;
  hd_map_put(cx, &misfits->known, use, use);
  return true;
}
