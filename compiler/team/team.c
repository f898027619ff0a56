#include "compiler/team/team.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compiler/driver/notes.h"
#include "heddle/stream.h"
#include "runtime/system.h"

// ---- Creating ----

static const char *copy_text(hd_context *cx, const char *text) {
  return text ? hd_format(cx, "%s", text) : NULL;
}

static const char *copy_absolute(hd_context *cx, const char *path) {
  return path && *path ? hd_absolute_path(cx, path) : copy_text(cx, path);
}

typedef const char *path_copier(hd_context *cx, const char *path);

static const char *const *copy_paths(hd_context *cx, const char *const *paths, int count, path_copier *copy) {
  if (!paths || count <= 0) return NULL;
  const char **copies = HD_ARRAY(cx, const char *, count);
  for (int at = 0; at < count; at++) copies[at] = copy(cx, paths[at]);
  return copies;
}

static hd_team_origin copy_origin(hd_context *cx, const char *path, hd_model_options options,
                                  path_copier *copy) {
  options.struct_size = sizeof options;
  options.op_paths = copy_paths(cx, options.op_paths, options.op_path_count, copy);
  options.schedule_paths = copy_paths(cx, options.schedule_paths, options.schedule_path_count, copy);
  options.cache_dir = copy(cx, options.cache_dir);
  options.state = copy_text(cx, options.state);
  options.weights = copy(cx, options.weights);
  return (hd_team_origin){copy(cx, path), options};
}

// DEVICE[=SHARE]
static void add_member(hd_context *cx, hd_team *team, const char *list, const char *start, size_t length) {
  if (team->count == HD_MAX_MEMBERS)
    hd_raise(cx, HD_UNSUPPORTED, "at most %d devices can share a model", HD_MAX_MEMBERS);
  hd_member *member = &team->members[team->count++];
  while (length && start[length - 1] == ' ') length--;
  char *text = hd_format(cx, "%.*s", (int)length, start), *equals = strrchr(text, '=');
  if (equals && !hd_parse_integer(equals + 1, 1, HD_MAX_SHARE, &member->share))
    hd_raise(cx, HD_INVALID, "in '%s', the share must be a number from 1 to %d", text, HD_MAX_SHARE);
  if (equals) *equals = '\0';
  member->text = text + strspn(text, " ");
  if (!*member->text) hd_raise(cx, HD_INVALID, "the list of devices '%s' has an empty entry", list);
  if (!member->share != !team->members[0].share)
    hd_raise(cx, HD_INVALID, "in '%s', give every device a share, or none", list);
}

static void release(void *state) {
  hd_team *team = state;
  for (hd_member *member = team->members; member < team->members + team->count; member++)
    for (int lane = 0; lane < HD_MAX_LANES; lane++) hd_model_destroy(member->lanes[lane]);
  pthread_mutex_destroy(&team->lock);
  free(team->said);
}

hd_team *hd_team_create(hd_context *cx, const char *path, const hd_model_options *options) {
  hd_team *team = HD_NEW(cx, hd_team);
  char folder[PATH_MAX];
  *team = (hd_team){.given = copy_origin(cx, path, *options, copy_text),
                    .absolute = copy_origin(cx, path, *options, copy_absolute),
                    .folder = copy_text(cx, getcwd(folder, sizeof folder)),
                    .lock = PTHREAD_MUTEX_INITIALIZER};
  hd_defer(cx, release, team);
  const char *list = options->device ? options->device : hd_environment("HEDDLE_DEVICE");
  if (!list || !strchr(list, ',')) {
    team->members[team->count++].text = copy_text(cx, options->device);
    return team;
  }
  for (const char *rest = list;; rest++) {
    size_t length = strcspn(rest, ",");
    add_member(cx, team, list, rest, length);
    if (!*(rest += length)) return team;
  }
}

// ---- Lanes ----

// A stream's lanes compile side by side, and their caller has progress of its own to show.
static void pass_progress(void *state, const char *phase, int done, int total) {
  const hd_team *team = state;
  if (team->given.options.progress && !team->is_streaming)
    team->given.options.progress(team->given.options.progress_state, phase, done, total);
}

static bool have_same_texts(const hd_sources *a, const hd_sources *b) {
  bool same = a->count == b->count;
  for (int at = 0; same && at < a->count; at++) same = strcmp(a->items[at].text, b->items[at].text) == 0;
  return same;
}

// NULL if the two models compute alike.
static const char *what_differs(const hd_model *a, const hd_model *b) {
  if (!hd_digest_equal(a->file->content, b->file->content)) return a->file->path;
  if (!have_same_texts(&a->ops, &b->ops)) return "an op file";
  return have_same_texts(&a->schedules, &b->schedules) ? NULL : "a schedule file";
}

static hd_status load_lane(hd_team *team, hd_member *member, int lane) {
  char folder[PATH_MAX];
  bool has_stayed = team->folder && getcwd(folder, sizeof folder) && strcmp(folder, team->folder) == 0;
  const hd_team_origin *origin = has_stayed ? &team->given : &team->absolute;
  hd_model_options options = origin->options;
  options.takes_dynamic_outputs = false; // all pieces of a batch must agree
  options.device = member->device ? member->device->id : member->text;
  options.progress = pass_progress;
  options.progress_state = team;
  options.max_programs = HD_MOST_LOADED; // a lane's programs are looked up for each run
  hd_model *model;
  HD_TRY(hd_model_load(origin->path, &options, &model));
  const char *changed = what_differs(team->model, model);
  if (changed) {
    hd_model_destroy(model);
    return hd_status_make(HD_IO, "%s has changed since the model was loaded", changed);
  }
  model->declarations = team->model->declarations;
  member->lanes[lane] = model;
  return NULL;
}

void hd_team_open(hd_context *cx, hd_team *team, hd_model *model) {
  team->model = model;
  team->members[0].device = hd_model_device(team->model);
  for (int at = 1; at < team->count; at++) {
    hd_member *member = &team->members[at];
    hd_check(cx, load_lane(team, member, 0));
    member->device = hd_model_device(member->lanes[0]);
    for (const hd_member *other = team->members; other < member; other++)
      if (strcmp(other->device->id, member->device->id) == 0)
        hd_raise(cx, HD_INVALID, "'%s' and '%s' are one device, %s", other->text, member->text,
                 member->device->id);
  }
}

hd_status hd_team_check_alone(const hd_team *team, const char *what) {
  return team->count == 1
             ? NULL
             : hd_status_make(HD_INVALID, "%s takes one device, and was given %d", what, team->count);
}

int hd_member_lanes(const hd_member *member) {
  return member->device->is_gpu ? HD_MAX_LANES : 1;
}

hd_status hd_lane_compile(hd_team *team, hd_member *member, int lane, const hd_tensor *inputs,
                          hd_program **out_program) {
  if (!member->lanes[lane]) HD_TRY(load_lane(team, member, lane));
  hd_model *model = member->lanes[lane];
  // The pieces of the first shape, and the trials that find them, are no sign that a size will vary.
  model->exact_shapes = team->model->exact_shapes || (!team->is_streaming && team->shape_count <= 1);
  HD_TRY(hd_model_compile(model, inputs, hd_model_input_count(model), out_program));
  hd_team_say(team, hd_model_notes(model));
  return NULL;
}

// ---- Notes ----

static void say_line(hd_team *team, const char *line, size_t length) {
  const char *said = team->said ? team->said : "";
  for (const char *old = said; *old; old += strcspn(old, "\n") + 1)
    if (strncmp(old, line, length) == 0 && old[length] == '\n') return;
  char *longer;
  if (asprintf(&longer, "%s%.*s\n", said, (int)length, line) < 0) return;
  free(team->said);
  team->said = longer;
}

void hd_team_say(hd_team *team, const char *lines) {
  for (size_t length; (length = strcspn(lines, "\n")); lines += length + (lines[length] == '\n')) {
    pthread_mutex_lock(&team->lock);
    say_line(team, lines, length);
    pthread_mutex_unlock(&team->lock);
  }
}

void hd_team_tell(hd_team *team) {
  pthread_mutex_lock(&team->lock);
  hd_model_set_notes(team->model, team->said ? team->said + team->told : NULL);
  team->told += strlen(hd_model_notes(team->model));
  pthread_mutex_unlock(&team->lock);
}

// ---- Failing ----

int hd_team_fastest(const hd_team *team, const double *ms) {
  int best = 0;
  for (int at = 1; at < team->count; at++)
    if (!team->members[at].has_failed && (team->members[best].has_failed || ms[at] < ms[best])) best = at;
  return best;
}

bool hd_team_survives(hd_team *team, hd_member *member, hd_status status) {
  if (hd_status_code(status) != HD_DEVICE_FAILURE && hd_status_code(status) != HD_OUT_OF_MEMORY) return false;
  pthread_mutex_lock(&team->lock);
  bool has_others = false;
  for (hd_member *other = team->members; other < team->members + team->count; other++)
    has_others |= other != member && !other->has_failed;
  if (has_others && !member->has_failed) {
    char line[1024];
    snprintf(line, sizeof line, "device %s failed, so the others do its work: %s", member->device->id,
             hd_status_message(status));
    say_line(team, line, strcspn(line, "\n"));
    member->has_failed = true;
  }
  pthread_mutex_unlock(&team->lock);
  if (has_others) hd_status_free(status);
  return has_others;
}

// ---- heddle/stream.h ----

int hd_model_device_count(const hd_model *model) {
  return model->team->count;
}

const hd_device_info *hd_model_device_at(const hd_model *model, int index) {
  return index >= 0 && index < model->team->count ? model->team->members[index].device : NULL;
}

int64_t hd_model_device_work(const hd_model *model, int index) {
  return hd_model_device_at(model, index) ? model->team->members[index].work : 0;
}
