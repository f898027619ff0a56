// Printing expressions, with the fewest parentheses that keep their shape.
#include "compiler/base/text.h"
#include "compiler/lang/parser.h"

#include <inttypes.h>
#include <string.h>

const char *hd_string_print(hd_context *cx, const char *string) {
  static const char meant[] = "\"\\\n\r\t", written[] = "\"\\nrt";
  char *literal = hd_alloc(cx, strlen(string) + 2, 2), *end = literal;
  *end++ = '"';
  for (const char *c = string; *c; c++) {
    const char *escape = strchr(meant, *c);
    if (escape) *end++ = '\\';
    *end++ = *(escape ? &written[escape - meant] : c);
  }
  *end = '"';
  return literal;
}

static hd_precedence precedence_of(const hd_syntax *syntax) {
  if (syntax->kind == HD_SYNTAX_BINARY) return hd_binary_precedence(syntax->text);
  if (syntax->kind == HD_SYNTAX_UNARY) return syntax->text[0] == '-' ? HD_BINDS_NEGATION : HD_BINDS_NOT;
  if (syntax->kind == HD_SYNTAX_CONDITIONAL) return HD_BINDS_CONDITIONAL;
  if (syntax->kind == HD_SYNTAX_REDUCTION) return HD_BINDS_SUM; // its term would swallow a factor
  return syntax->kind == HD_SYNTAX_OUTSIDE ? HD_BINDS_OUTSIDE : HD_BINDS_POSTFIX;
}

static void add_bare(hd_text *text, const hd_syntax *syntax);

// Adds `syntax`, in parentheses if it binds more loosely than `needed`, and then `after`.
static void add(hd_text *text, const hd_syntax *syntax, hd_precedence needed, const char *after) {
  bool is_loose = syntax && precedence_of(syntax) < needed;
  if (is_loose) hd_text_add(text, "(");
  if (syntax) add_bare(text, syntax);
  hd_text_add(text, "%s%s", is_loose ? ")" : "", after);
}

static void add_items(hd_text *text, const char *opener, const hd_syntax *syntax, int first,
                      const char *closer) {
  hd_text_add(text, "%s", opener);
  for (int i = first; i < syntax->count; i++)
    add(text, syntax->items[i], HD_BINDS_NOTHING, i + 1 < syntax->count ? ", " : "");
  hd_text_add(text, "%s", closer);
}

static void add_bare(hd_text *text, const hd_syntax *syntax) {
  const hd_syntax **items = syntax->items;
  hd_precedence own = precedence_of(syntax);
  switch (syntax->kind) {
  case HD_SYNTAX_INTEGER: hd_text_add(text, "%" PRId64, syntax->integer); break;
  case HD_SYNTAX_REAL: hd_text_add(text, "%s", hd_format_real(text->cx, syntax->real, false)); break;
  case HD_SYNTAX_STRING: hd_text_add(text, "%s", hd_string_print(text->cx, syntax->text)); break;
  case HD_SYNTAX_NAME: hd_text_add(text, "%s", syntax->text); break;
  case HD_SYNTAX_UNARY:
    hd_text_add(text, "%s%s", syntax->text, own == HD_BINDS_NOT ? " " : "");
    add(text, items[0], own, "");
    break;
  case HD_SYNTAX_BINARY:
    add(text, items[0], own == HD_BINDS_COMPARISON ? own + 1 : own, " ");
    hd_text_add(text, "%s ", syntax->text);
    add(text, items[1], own + 1, "");
    break;
  case HD_SYNTAX_CONDITIONAL:
    add(text, items[0], own + 1, " ? ");
    add(text, items[1], own, " : ");
    add(text, items[2], own, "");
    break;
  case HD_SYNTAX_CALL:
    hd_text_add(text, "%s", syntax->text);
    add_items(text, "(", syntax, 0, ")");
    break;
  case HD_SYNTAX_KEYWORD:
    hd_text_add(text, "%s = ", syntax->text);
    add_bare(text, items[0]);
    break;
  case HD_SYNTAX_INDEX:
    add(text, items[0], own, "");
    add_items(text, "[", syntax, 1, "]");
    break;
  case HD_SYNTAX_SLICE:
    add(text, items[0], HD_BINDS_OR, ":");
    add(text, items[1], HD_BINDS_OR, "");
    break;
  case HD_SYNTAX_LIST: add_items(text, "[", syntax, 0, "]"); break;
  case HD_SYNTAX_TUPLE: add_items(text, "(", syntax, 0, syntax->count == 1 ? ",)" : ")"); break;
  case HD_SYNTAX_PATH:
    add(text, items[0], items[0]->kind <= HD_SYNTAX_REAL ? own + 1 : own, "."); // not a decimal point
    hd_text_add(text, "%s", syntax->text);
    break;
  case HD_SYNTAX_REDUCTION:
    hd_text_add(text, "%s", syntax->text);
    add_items(text, "(", syntax, 1, ") ");
    add(text, items[0], HD_BINDS_PRODUCT, "");
    break;
  case HD_SYNTAX_OUTSIDE:
    add(text, items[0], HD_BINDS_POSTFIX, " outside ");
    add(text, items[1], HD_BINDS_NEGATION, "");
    break;
  }
}

const char *hd_syntax_print(hd_context *cx, const hd_syntax *syntax) {
  hd_text text = {.cx = cx};
  add_bare(&text, syntax);
  return hd_text_string(&text);
}

const char *hd_syntaxes_print(hd_context *cx, hd_syntaxes items) {
  hd_text text = {.cx = cx};
  HD_EACH (item, items) hd_text_item(&text, hd_syntax_print(cx, *item));
  return hd_text_string(&text);
}
