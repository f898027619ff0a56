#include "compiler/lang/records.h"

#include <string.h>

const char *hd_settings_find(hd_settings settings, const char *name) {
  HD_EACH (setting, settings)
    if (strcmp(setting->name, name) == 0) return setting->value;
  return NULL;
}

hd_constant hd_setting_value(hd_context *cx, const char *value, hd_location where) {
  hd_parser p = {.cx = cx, .next = hd_tokenize_fragment(cx, value, where)};
  return hd_syntax_evaluate(cx, hd_parse_expression(&p), &(hd_bindings){0});
}

// ---- Parsing ----

static const char *parse_string(hd_parser *p, const char *what) {
  if (p->next->kind != HD_TOKEN_STRING) hd_parser_fail(p, what);
  return p->next++->text;
}

// NAME [. NAME]... : NAME = expression, ...
static void parse_settings(hd_parser *p, hd_settings *settings) {
  hd_context *cx = p->cx;
  hd_text path = {.cx = cx};
  do hd_text_add(&path, "%s.", hd_parse_name(p, "an op's name, as in 'matmul: MR = 4'")->text);
  while (hd_parser_accept(p, "."));
  hd_parser_expect(p, ":");
  do {
    const hd_syntax *own = hd_parse_name(p, "a param's name, or 'rule'");
    const char *name = hd_format(cx, "%s%s", hd_text_string(&path), own->text);
    if (hd_settings_find(*settings, name)) hd_raise_at(cx, own->where, "%s is set twice", name);
    hd_parser_expect(p, "=");
    hd_constant value = hd_syntax_evaluate(cx, hd_parse_expression(p), &(hd_bindings){0});
    HD_PUSH(cx, *settings, (hd_setting){name, hd_constant_print(cx, value)});
  } while (hd_parser_accept(p, ","));
}

// on STRING [for STRING] { (kernel STRING { settings... })... }
void hd_parse_records(hd_parser *p, hd_records *records) {
  hd_location block = p->next->where;
  hd_parser_expect(p, "on");
  const char *device = parse_string(p, "a device's description in quotes");
  const char *shapes = hd_parser_accept(p, "for") ? parse_string(p, "the inputs' shapes in quotes") : NULL;
  for (hd_parser_open_block(p); hd_parser_in_block(p); hd_parser_end_statement(p)) {
    hd_record *record = HD_NEW(p->cx, hd_record);
    *record = (hd_record){
        .where = p->next->where, .block = block, .device = device, .shapes = shapes, .version = p->version};
    hd_parser_expect(p, "kernel");
    record->key = parse_string(p, "a kernel's description in quotes");
    for (hd_parser_open_block(p); hd_parser_in_block(p); hd_parser_end_statement(p))
      parse_settings(p, &record->settings);
    HD_PUSH(p->cx, *records, record);
  }
}

// ---- Printing ----

static int path_length(const char *name) {
  return (int)(strrchr(name, '.') - name);
}

static bool share_path(const char *a, const char *b) {
  return path_length(a) == path_length(b) && strncmp(a, b, (size_t)path_length(a)) == 0;
}

void hd_records_print_head(hd_text *text, const char *device, const char *shapes) {
  hd_text_line(text, "tuned on %s%s%s {", hd_string_print(text->cx, device), shapes ? " for " : "",
               shapes ? hd_string_print(text->cx, shapes) : "");
}

void hd_record_print(hd_text *text, const char *key, hd_settings settings) {
  hd_context *cx = text->cx;
  bool *is_printed = HD_ARRAY(cx, bool, settings.count);
  hd_text_line(text, "kernel %s {", hd_string_print(cx, key));
  for (int first = 0; first < settings.count; first++) {
    if (is_printed[first]) continue;
    const char *name = settings.items[first].name;
    hd_text line = {.cx = cx};
    for (int i = first; i < settings.count; i++) {
      hd_setting other = settings.items[i];
      if (!share_path(name, other.name)) continue;
      hd_text_item(&line, hd_format(cx, "%s = %s", other.name + path_length(name) + 1, other.value));
      is_printed[i] = true;
    }
    hd_text_line(text, "  %.*s: %s", path_length(name), name, hd_text_string(&line));
  }
  hd_text_line(text, "}");
}
