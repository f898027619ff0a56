// The tokens of op files and schedule files. Keywords are ordinary names here.
#ifndef HEDDLE_LANG_LEXER_H
#define HEDDLE_LANG_LEXER_H

#include "compiler/base/context.h"

typedef enum {
  HD_TOKEN_NAME,
  HD_TOKEN_SYMBOL,
  HD_TOKEN_INTEGER,
  HD_TOKEN_REAL,
  HD_TOKEN_STRING,
  HD_TOKEN_NEWLINE, // only where a statement can end
  HD_TOKEN_END,
} hd_token_kind;

typedef struct {
  hd_token_kind kind;
  hd_location where;
  const char *text; // as written; a string's has its escapes resolved
  union {
    int64_t integer;
    double real;
  };
} hd_token;

// The file's tokens, up to and including END.
const hd_token *hd_tokenize(hd_context *cx, const hd_source *source);
// The same for text from inside a string. Every token and error is placed at `where`.
const hd_token *hd_tokenize_fragment(hd_context *cx, const char *text, hd_location where);

#endif
