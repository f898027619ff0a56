// Schedule files as written. docs/schedules.md has the language, and compiler/schedule gives it meaning.
#ifndef HEDDLE_LANG_SCHEDULE_FILE_H
#define HEDDLE_LANG_SCHEDULE_FILE_H

#include "compiler/lang/records.h"

enum { HD_SCHEDULE_VERSION = 2 };

typedef HD_VECTOR(struct hd_command *) hd_commands;

typedef enum {
  HD_COMMAND_PARAM,      // param NAME = value [in {items...}] | [in items[0]..items[1]]
  HD_COMMAND_LET,        // let NAME = value
  HD_COMMAND_REQUIRE,    // require value
  HD_COMMAND_ALGORITHM,  // algorithm NAME [(items...)]
  HD_COMMAND_LAYOUT,     // layout items, ... = value
  HD_COMMAND_PRECISION,  // precision NAME
  HD_COMMAND_ENGINE,     // engine NAME
  HD_COMMAND_IF,         // if value { then } [else { otherwise } | else if ...]
  HD_COMMAND_USE,        // use NAME(items...) [on value]; `value` is a NAME or PATH, or NULL
  HD_COMMAND_DIRECTIVES, // value.items[0].items[1]...; `value` is a NAME or PATH, and each item a CALL
} hd_command_kind;

typedef struct hd_command {
  hd_command_kind kind;
  hd_location where;
  const char *name;
  const hd_syntax *value;
  hd_syntaxes items;
  bool is_range; // PARAM
  hd_commands then, otherwise;
  const struct hd_definition *definition; // USE, once the file is loaded (schedule_names.h)
} hd_command;

// [NAME:] OP
typedef struct {
  const char *name, *op; // `name` is the op's unless given
  hd_location where;
} hd_link;

// schedule (* | layer "NAME" | LINK [> LINK]...) [as NAME] on DEVICE [, DEVICE]...
//     [when CONDITION] { commands }
// A link that is `OP or OP` makes a rule for each.
typedef struct {
  hd_location where;
  HD_VECTOR(hd_link) chain; // empty for * and for a layer
  const char *layer;
  const char *name;           // for tuned records; may be NULL
  hd_syntaxes devices;        // NAMEs: cpu, cuda or opencl
  const hd_syntax *condition; // or NULL
  bool says_fits;             // `fits`, or `and fits`, ended the condition, and is no longer part of it
  hd_commands commands;
  bool is_built_in;
  int version;                  // files may be joined, so each part has its own
  const struct hd_names *names; // once the file is loaded
} hd_rule;

typedef enum {
  HD_DEFINITION_DEFINE,   // define NAME(parameters...) { commands }
  HD_DEFINITION_FUNCTION, // function NAME(parameters...) = value, or { commands; return value }, which are
                          // lets
  HD_DEFINITION_LET,      // let NAME = value
} hd_definition_kind;

typedef struct hd_definition {
  hd_definition_kind kind;
  hd_location where;
  const char *name;
  hd_syntaxes parameters; // a NAME, or a KEYWORD with its default
  hd_commands commands;
  const hd_syntax *value;
  int version;
  const struct hd_names *names; // once the file is loaded
} hd_definition;

// from "FILE" import NAME [as ALIAS]
typedef struct {
  hd_location where;
  const char *file, *name, *alias; // `alias` is the name unless given
} hd_import;

// [version N] (import | rule | definition | records)...
typedef struct {
  HD_VECTOR(hd_import) imports;
  HD_VECTOR(hd_rule *) rules;
  HD_VECTOR(hd_definition *) definitions;
  hd_records records;
} hd_schedule_file;

typedef HD_VECTOR(hd_schedule_file *) hd_schedule_files;

hd_schedule_file *hd_schedule_file_parse(hd_context *cx, const hd_source *source);
// Text that parses back to the same file.
const char *hd_schedule_file_print(hd_context *cx, const hd_schedule_file *file);

#endif
