// What the names in schedule files mean: a file's own definitions and imports, and the values of its
// functions.
#ifndef HEDDLE_LANG_SCHEDULE_NAMES_H
#define HEDDLE_LANG_SCHEDULE_NAMES_H

#include "compiler/base/map.h"
#include "compiler/lang/schedule_file.h"

// The definitions that a file can name.
typedef struct hd_names {
  hd_map definitions; // by name
  // Only for version 1, whose files share their definitions, and can then name those of `released`.
  const struct hd_names *released;
} hd_names;

// Parses the user's files, and then the built-in ones that lie directly in each of `folders`, which end in
// NULL. Other built-in files are parsed only if they are imported. Every rule and definition gets its
// `names`, and every `use` its `definition`. What is of version 1 is brought up to date.
hd_schedule_files hd_schedule_files_load(hd_context *cx, const hd_source *user_files, int count,
                                         const char *const *folders);

// The one of `user_files` that another of them imports from, or NULL if it must be a built-in file.
const hd_source *hd_find_imported(hd_context *cx, const hd_source *user_files, int count,
                                  const hd_source *importer, const hd_import *import);

// The `define` of that name, or NULL.
const hd_definition *hd_find_define(const hd_names *names, const char *name);
// The `function` or `let` of that name, or NULL. In a chain the name may be LINK_NAME, and `out_skipped` is
// then the length of "LINK_". `facts` tell which links there are; with NULL, any word may be one.
const hd_definition *hd_find_function(const hd_names *names, const char *name, const hd_bindings *facts,
                                      int *out_skipped);

// All that an expression in a schedule can name.
typedef struct {
  const hd_names *names;
  hd_bindings bindings; // the facts about the device and the op, and then arguments, params and lets
  int fact_count;
} hd_rule_values;

hd_constant hd_rule_value(hd_context *cx, const hd_rule_values *values, const hd_syntax *syntax);
int64_t hd_rule_integer(hd_context *cx, const hd_rule_values *values, const hd_syntax *syntax);
// Whether `name` has a value.
bool hd_rule_has_value(const hd_rule_values *values, const char *name);

// The one of `arguments` that goes to each of the definition's parameters, or NULL where its default
// applies. Raises, at `where`, if one is left over or missing.
const hd_syntax **hd_match_arguments(hd_context *cx, const hd_definition *definition, hd_syntaxes arguments,
                                     hd_location where);

#endif
