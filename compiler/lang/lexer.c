#include "compiler/lang/lexer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/base/ascii.h"

typedef struct {
  hd_context *cx;
  const char *at;
  const char *line_start; // NULL in a fragment, where the location stands still
  hd_location where;      // of the token being read
  int open_brackets;
  HD_VECTOR(hd_token) tokens;
} lexer;

// A symbol comes before any that it starts with.
static const char *const symbols[] = {",", "[", "]", "(",  ")", "...", "..", ".",  "==", "=", "->", "-", "+",
                                      "*", "/", "%", "<=", "<", ">=",  ">",  "!=", "?",  ":", ";",  "{", "}"};

static bool starts_name(char c) {
  return hd_is_letter(c) || c == '_';
}

static char *copy_text(hd_context *cx, const char *start, const char *end) {
  size_t length = (size_t)(end - start);
  return memcpy(hd_alloc(cx, length + 1, 1), start, length);
}

static hd_token read_name(lexer *lx) {
  const char *start = lx->at;
  while (starts_name(*lx->at) || hd_is_digit(*lx->at)) lx->at++;
  return (hd_token){.kind = HD_TOKEN_NAME, .text = copy_text(lx->cx, start, lx->at)};
}

// strtod's decimal mark depends on the locale, so 1.25e1 is given to it as 125e-1.
static double real_value(hd_context *cx, const char *text) {
  enum { MAX_EXPONENT = 1 << 30 };
  const char *point = hd_skip_digits(text), *fraction = point + (*point == '.'),
             *end = hd_skip_digits(fraction);
  long long exponent = *end ? strtoll(end + 1, NULL, 10) : 0;
  if (exponent < -MAX_EXPONENT) return 0;
  return strtod(hd_format(cx, "%.*s%.*se%lld", (int)(point - text), text, (int)(end - fraction), fraction,
                          exponent - (end - fraction)),
                NULL);
}

// DIGITS [. DIGITS] [e [+ | -] DIGITS]
static hd_token read_number(lexer *lx) {
  const char *start = lx->at, *whole_end = hd_skip_digits(start), *end = whole_end;
  if (end[0] == '.' && hd_is_digit(end[1])) end = hd_skip_digits(end + 1);
  if (*end == 'e' || *end == 'E') {
    const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
    if (hd_is_digit(*exponent)) end = hd_skip_digits(exponent);
  }
  if (starts_name(*end) || (end[0] == '.' && end[1] != '.'))
    hd_raise_at(lx->cx, lx->where, "this number is malformed; numbers look like 3, 0.5 and 1e-5");
  lx->at = end;
  hd_token token = {.kind = end == whole_end ? HD_TOKEN_INTEGER : HD_TOKEN_REAL,
                    .text = copy_text(lx->cx, start, end)};
  bool too_large = false;
  if (token.kind == HD_TOKEN_REAL) {
    token.real = real_value(lx->cx, token.text);
    too_large = isinf(token.real);
  } else {
    for (const char *digit = start; digit < end && !too_large; digit++)
      too_large = __builtin_mul_overflow(token.integer, 10, &token.integer) ||
                  __builtin_add_overflow(token.integer, *digit - '0', &token.integer);
  }
  if (too_large) hd_raise_at(lx->cx, lx->where, "the number %s is too large", token.text);
  return token;
}

static hd_token read_string(lexer *lx) {
  static const char written[] = "\"\\nrt", meant[] = "\"\\\n\r\t";
  const char *start = lx->at + 1, *end = start;
  for (; *end != '"'; end++) {
    if (*end == '\\') end++;
    if (!*end || *end == '\n') hd_raise_at(lx->cx, lx->where, "this string has no closing quote on its line");
  }
  lx->at = end + 1;
  char *text = hd_alloc(lx->cx, (size_t)(end - start) + 1, 1), *to = text;
  for (const char *from = start; from < end; from++) {
    if (*from != '\\') {
      *to++ = *from;
      continue;
    }
    const char *escape = strchr(written, *++from);
    if (!escape) hd_raise_at(lx->cx, lx->where, "a string's escapes are \\\", \\\\, \\n, \\r and \\t");
    *to++ = meant[escape - written];
  }
  return (hd_token){.kind = HD_TOKEN_STRING, .text = text};
}

static _Noreturn void refuse_character(const lexer *lx) {
  unsigned char c = (unsigned char)*lx->at;
  if (c >= 0xFE) hd_raise_at(lx->cx, lx->where, "this is not UTF-8 text; save the file as UTF-8");
  if (c < ' ' || c > '~')
    hd_raise_at(lx->cx, lx->where, "unexpected byte 0x%02X; only strings and comments go beyond ASCII", c);
  hd_raise_at(lx->cx, lx->where, "unexpected character '%c'%s", c,
              strchr("&|!", c) ? "; logic is written 'and', 'or' and 'not'" : "");
}

static hd_token read_symbol(lexer *lx) {
  char first = *lx->at;
  for (int i = 0; i < HD_COUNT(symbols); i++) {
    if (symbols[i][0] != first || strncmp(lx->at, symbols[i], strlen(symbols[i])) != 0) continue;
    lx->at += strlen(symbols[i]);
    if (first == '(' || first == '[') lx->open_brackets++;
    if ((first == ')' || first == ']') && lx->open_brackets) lx->open_brackets--;
    return (hd_token){.kind = HD_TOKEN_SYMBOL, .text = symbols[i]};
  }
  refuse_character(lx);
}

// Whether the token stands between two things, so that no statement starts or ends with it.
static bool is_infix(const hd_token *token) {
  if (token->kind == HD_TOKEN_SYMBOL) return !strchr("()[]{}", token->text[0]);
  return token->kind == HD_TOKEN_NAME &&
         (!strcmp(token->text, "and") || !strcmp(token->text, "or") || !strcmp(token->text, "outside"));
}

static void add_token(lexer *lx, hd_token token) {
  const hd_token *last = lx->tokens.count ? &lx->tokens.items[lx->tokens.count - 1] : NULL;
  if (token.kind == HD_TOKEN_NEWLINE) {
    if (lx->open_brackets || !last || last->kind == HD_TOKEN_NEWLINE || is_infix(last)) return;
  } else if (last && last->kind == HD_TOKEN_NEWLINE && is_infix(&token)) {
    lx->tokens.count--;
  }
  token.where = lx->where;
  HD_PUSH(lx->cx, lx->tokens, token);
}

static void read_newline(lexer *lx) {
  add_token(lx, (hd_token){.kind = HD_TOKEN_NEWLINE, .text = ""});
  lx->at++;
  if (!lx->line_start) return;
  lx->line_start = lx->at;
  lx->where.line++;
}

// A no-break space, which text pasted from a page has, counts too.
static int space_length(const char *at) {
  return *at == ' ' || *at == '\t' || *at == '\r' ? 1 : strncmp(at, "\xC2\xA0", 2) == 0 ? 2 : 0;
}

static const hd_token *read_tokens(lexer *lx) {
  for (;;) {
    for (int length; (length = space_length(lx->at));) lx->at += length;
    if (lx->line_start) lx->where.column = (int)(lx->at - lx->line_start) + 1;
    char c = *lx->at;
    if (!c) break;
    if (c == '#')
      lx->at += strcspn(lx->at, "\n");
    else if (c == '\n')
      read_newline(lx);
    else if (c == '"')
      add_token(lx, read_string(lx));
    else
      add_token(lx, starts_name(c) ? read_name(lx) : hd_is_digit(c) ? read_number(lx) : read_symbol(lx));
  }
  add_token(lx, (hd_token){.kind = HD_TOKEN_END, .text = ""});
  return lx->tokens.items;
}

const hd_token *hd_tokenize(hd_context *cx, const hd_source *source) {
  // A carriage return alone ends a line too, or a comment would swallow the rest of such a file.
  char *text = hd_format(cx, "%s", source->text);
  for (char *c = text; (c = strchr(c, '\r')); c++)
    if (c[1] != '\n') *c = '\n';
  source = HD_COPY(cx, hd_source, (&(hd_source){source->path, text}), 1);
  const char *start = source->text + (strncmp(source->text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
  return read_tokens(&(lexer){.cx = cx, .at = start, .line_start = start, .where = {source, 1, 1}});
}

const hd_token *hd_tokenize_fragment(hd_context *cx, const char *text, hd_location where) {
  return read_tokens(&(lexer){.cx = cx, .at = text, .where = where});
}
