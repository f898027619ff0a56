// Loading schedule files, and binding the names in them.
#include "compiler/lang/schedule_names.h"

#include <string.h>

#include "compiler/base/builtin.h"
#include "compiler/lang/schedule_upgrade.h"

#define BUILT_IN_FOLDER "schedules/"

typedef struct {
  hd_schedule_file *file;
  hd_names names;
} loaded_file;

typedef struct {
  hd_context *cx;
  const hd_source *user_files;
  int user_file_count;
  hd_map loaded;       // by source
  hd_names *version_1; // what all files of that version share
  HD_VECTOR(loaded_file *) all;
} loader;

// ---- Looking names up ----

static const hd_definition *find(const hd_names *names, const char *name, bool is_define) {
  for (; names; names = names->released) {
    const hd_definition *found = hd_map_get(&names->definitions, name);
    if (found && (found->kind == HD_DEFINITION_DEFINE) == is_define) return found;
  }
  return NULL;
}

const hd_definition *hd_find_define(const hd_names *names, const char *name) {
  return find(names, name, true);
}

// Every link has a fact LINK_type.
static bool starts_with_link(const hd_bindings *facts, const char *name, size_t length) {
  HD_EACH (fact, *facts)
    if (strncmp(fact->name, name, length) == 0 && strcmp(fact->name + length, "type") == 0) return true;
  return false;
}

const hd_definition *hd_find_function(const hd_names *names, const char *name, const hd_bindings *facts,
                                      int *out_skipped) {
  for (const char *rest = name;; rest++) {
    const hd_definition *found = find(names, rest, false);
    *out_skipped = (int)(rest - name);
    if (found && (rest == name || !facts || starts_with_link(facts, name, (size_t)*out_skipped)))
      return found;
    if (!(rest = strchr(rest, '_'))) return NULL;
  }
}

// ---- Imports ----

static bool is_called(const char *path, const char *ending) {
  size_t length = strlen(path), tail = strlen(ending);
  return length >= tail && strcmp(path + length - tail, ending) == 0 &&
         (length == tail || path[length - tail - 1] == '/');
}

static const hd_source *find_built_in(hd_context *cx, const char *name) {
  const char *path = hd_format(cx, BUILT_IN_FOLDER "%s.sched", name);
  for (const hd_source *source = hd_builtin_schedules; source->path; source++)
    if (strcmp(source->path, path) == 0) return source;
  return NULL;
}

const hd_source *hd_find_imported(hd_context *cx, const hd_source *user_files, int count,
                                  const hd_source *importer, const hd_import *import) {
  const char *ending = hd_format(cx, "%s.sched", import->file);
  const hd_source *found = NULL;
  for (const hd_source *file = user_files; file < user_files + count; file++) {
    if (file == importer || !is_called(file->path, ending)) continue;
    if (found && strcmp(found->text, file->text) != 0)
      hd_raise_at(cx, import->where, "\"%s\" could be %s or %s; write more of its path", import->file,
                  found->path, file->path);
    if (!found) found = file;
  }
  return found;
}

static void add_name(hd_context *cx, hd_names *names, const char *name, const hd_definition *definition,
                     hd_location where) {
  const hd_definition *earlier = hd_map_get(&names->definitions, name);
  if (earlier && earlier != definition)
    hd_raise_at(cx, where, "'%s' is already defined, at %s:%d", name, earlier->where.source->path,
                earlier->where.line);
  hd_map_put(cx, &names->definitions, name, definition);
}

static loaded_file *load(loader *l, const hd_source *source, bool is_built_in) {
  hd_context *cx = l->cx;
  loaded_file *own = hd_map_get(&l->loaded, source);
  if (own) return own;
  own = HD_NEW(cx, loaded_file);
  *own = (loaded_file){hd_schedule_file_parse(cx, source), {.definitions = {.by_text = true}}};
  hd_map_put(cx, &l->loaded, source, own);
  HD_PUSH(cx, l->all, own);
  HD_EACH (each, own->file->definitions)
    if ((*each)->version > 1 || !hd_map_get(&own->names.definitions, (*each)->name))
      add_name(cx, &own->names, (*each)->name, *each, (*each)->where);
  HD_EACH (import, own->file->imports) {
    // A built-in file never imports from the user's, whatever those are called.
    const hd_source *given =
        is_built_in ? NULL : hd_find_imported(cx, l->user_files, l->user_file_count, source, import);
    const hd_source *from = given ? given : find_built_in(cx, import->file);
    if (!from)
      hd_raise_at(
          cx, import->where,
          "%s.sched is neither among the schedules that were given nor built in. Give your file with "
          "--schedule too, and import it by the end of its path, with no \"./\", \"../\" or \".sched\"",
          import->file);
    const hd_definition *found = hd_map_get(&load(l, from, !given)->names.definitions, import->name);
    if (!found) hd_raise_at(cx, import->where, "%s does not define '%s'", from->path, import->name);
    add_name(cx, &own->names, import->alias, found, import->where);
  }
  return own;
}

// ---- Binding ----

static void bind_uses(hd_context *cx, const hd_names *names, const hd_commands *commands) {
  HD_EACH (each, *commands) {
    hd_command *command = *each;
    if (command->kind == HD_COMMAND_USE && !(command->definition = hd_find_define(names, command->name)))
      hd_raise_at(cx, command->where,
                  names->released ? "no schedule file has 'define %s'"
                                  : "this file has no 'define %s', and imports none",
                  command->name);
    bind_uses(cx, names, &command->then);
    bind_uses(cx, names, &command->otherwise);
  }
}

// Among the definitions of one name, the first that was given wins.
static const hd_names *names_of_version_1(loader *l) {
  if (l->version_1) return l->version_1;
  l->version_1 = HD_NEW(l->cx, hd_names);
  hd_map *shared = &l->version_1->definitions;
  shared->by_text = true;
  for (int i = 0; i < l->user_file_count; i++) {
    const hd_schedule_file *file = load(l, &l->user_files[i], false)->file;
    HD_EACH (each, file->definitions)
      if ((*each)->version == 1 && !hd_map_get(shared, (*each)->name))
        hd_map_put(l->cx, shared, (*each)->name, *each);
  }
  l->version_1->released = &load(l, find_built_in(l->cx, HD_NAMES_OF_VERSION_1), true)->names;
  return l->version_1;
}

static const hd_names *bind(loader *l, const loaded_file *own, int version, const hd_commands *commands) {
  const hd_names *names = version == 1 ? names_of_version_1(l) : &own->names;
  if (version == 1) hd_upgrade_commands(l->cx, commands);
  bind_uses(l->cx, names, commands);
  return names;
}

static bool lies_in(const char *path, const char *folder) {
  path += strlen(BUILT_IN_FOLDER);
  return strncmp(path, folder, strlen(folder)) == 0 && !strchr(path + strlen(folder), '/');
}

hd_schedule_files hd_schedule_files_load(hd_context *cx, const hd_source *user_files, int count,
                                         const char *const *folders) {
  loader l = {.cx = cx, .user_files = user_files, .user_file_count = count};
  hd_schedule_files files = {0};
  for (int i = 0; i < count; i++) HD_PUSH(cx, files, load(&l, &user_files[i], false)->file);
  HD_EACH (file, files) hd_upgrade_records(cx, (*file)->records, files);
  for (; *folders; folders++)
    for (const hd_source *source = hd_builtin_schedules; source->path; source++)
      if (lies_in(source->path, *folders)) HD_PUSH(cx, files, load(&l, source, true)->file);
  for (int i = 0; i < l.all.count; i++) { // binding may load more
    const loaded_file *own = l.all.items[i];
    HD_EACH (each, own->file->definitions)
      (*each)->names = bind(&l, own, (*each)->version, &(*each)->commands);
    HD_EACH (each, own->file->rules) (*each)->names = bind(&l, own, (*each)->version, &(*each)->commands);
  }
  return files;
}
