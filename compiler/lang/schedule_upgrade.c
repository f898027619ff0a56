#include "compiler/lang/schedule_upgrade.h"

#include <string.h>

// ---- Commands ----

// CALL(..., otherwise = FALLBACK)
static const hd_syntax *with_fallback(hd_context *cx, const hd_syntax *call, const char *fallback) {
  const hd_syntax *word = hd_syntax_create(cx, HD_SYNTAX_NAME, call->where, fallback, NULL, 0);
  hd_syntaxes items = {call->items, call->count, call->count};
  HD_PUSH(cx, items, hd_syntax_create(cx, HD_SYNTAX_KEYWORD, call->where, "otherwise", &word, 1));
  return hd_syntax_create(cx, HD_SYNTAX_CALL, call->where, call->text, items.items, items.count);
}

void hd_upgrade_commands(hd_context *cx, const hd_commands *commands) {
  HD_EACH (command, *commands) {
    hd_upgrade_commands(cx, &(*command)->then);
    hd_upgrade_commands(cx, &(*command)->otherwise);
    if ((*command)->kind != HD_COMMAND_DIRECTIVES) continue;
    HD_EACH (call, (*command)->items) {
      if (strcmp((*call)->text, "distribute") == 0) *call = with_fallback(cx, *call, "shared");
      if (strcmp((*call)->text, "stream") == 0) *call = with_fallback(cx, *call, "pipeline");
    }
  }
}

// ---- Records ----

typedef struct {
  const char *old, *now;
} renaming;

static const renaming renamed_params[] = {{"TURNS", "TILES"}, {"SHARES", "PARTS"}, {"SHARE", "WARPS_EACH"}};
static const renaming renamed_rules[] = {{"\"held_panels\"", "\"register_panels\""},
                                         {"\"built-in held_panels\"", "\"built-in register_panels\""}};

static bool has_param(const hd_commands *commands, const char *name) {
  HD_EACH (each, *commands)
    if (((*each)->kind == HD_COMMAND_PARAM && strcmp((*each)->name, name) == 0) ||
        has_param(&(*each)->then, name) || has_param(&(*each)->otherwise, name))
      return true;
  return false;
}

static bool is_users_param(hd_schedule_files files, const char *name) {
  bool is_found = false;
  HD_EACH (file, files) {
    HD_EACH (definition, (*file)->definitions) is_found |= has_param(&(*definition)->commands, name);
    HD_EACH (rule, (*file)->rules) is_found |= has_param(&(*rule)->commands, name);
  }
  return is_found;
}

static bool picks_built_in_rules_alone(const hd_record *record) {
  bool picks = false;
  HD_EACH (setting, record->settings) {
    if (strcmp(strrchr(setting->name, '.'), ".rule") != 0) continue;
    if (strncmp(setting->value, "\"own ", strlen("\"own ")) == 0) return false;
    picks = true;
  }
  return picks;
}

static void upgrade_setting(hd_context *cx, hd_setting *setting, const hd_record *record,
                            hd_schedule_files user_files) {
  const char *own = strrchr(setting->name, '.') + 1;
  for (int i = 0; i < HD_COUNT(renamed_rules); i++)
    if (strcmp(own, "rule") == 0 && strcmp(setting->value, renamed_rules[i].old) == 0)
      setting->value = renamed_rules[i].now;
  for (int i = 0; i < HD_COUNT(renamed_params); i++)
    if (strcmp(own, renamed_params[i].old) == 0 &&
        (picks_built_in_rules_alone(record) || !is_users_param(user_files, own))) {
      setting->name =
          hd_format(cx, "%.*s%s", (int)(own - setting->name), setting->name, renamed_params[i].now);
      return;
    }
}

// A key no longer lists the copies that are fused into its kernel.
static const char *upgraded_key(hd_context *cx, const char *key) {
  static const char copy[] = " + identity";
  for (const char *at = key; (at = strstr(at, copy));) {
    const char *rest = at + strlen(copy);
    if (!*rest || *rest == ' ') return hd_format(cx, "%.*s%s", (int)(at - key), key, upgraded_key(cx, rest));
    at = rest;
  }
  return key;
}

void hd_upgrade_records(hd_context *cx, hd_records records, hd_schedule_files user_files) {
  HD_EACH (record, records) {
    if ((*record)->version > 1) continue;
    HD_EACH (setting, (*record)->settings) upgrade_setting(cx, setting, *record, user_files);
    (*record)->key = upgraded_key(cx, (*record)->key);
    (*record)->version = HD_SCHEDULE_VERSION;
  }
}
