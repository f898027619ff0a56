// Rewrites as written in op files. docs/rewrites.md has the language, and graph/rewrite.h applies them.
#ifndef HEDDLE_LANG_REWRITE_FILE_H
#define HEDDLE_LANG_REWRITE_FILE_H

#include "compiler/lang/op.h"
#include "compiler/lang/parser.h"

typedef enum {
  HD_CLAUSE_MATCH,   // match names, ... = value, where `value` is a pattern
  HD_CLAUSE_WHEN,    // when value
  HD_CLAUSE_DEFINE,  // names, ... = value
  HD_CLAUSE_FOR,     // for names[0] in value { body }
  HD_CLAUSE_REPLACE, // replace value
} hd_clause_kind;

typedef HD_VECTOR(const struct hd_clause *) hd_clauses;

typedef struct hd_clause {
  hd_clause_kind kind;
  hd_location where;
  hd_syntaxes names;
  const hd_syntax *value;
  hd_clauses body; // only DEFINEs
} hd_clause;

typedef struct hd_graph_rewrite {
  const char *name;
  hd_location where;
  bool is_after_precision;
  bool is_built_in;   // or a copy of one, so it holds only for ops that have their built-in meaning
  hd_clauses clauses; // from a MATCH of one name to the REPLACE
} hd_graph_rewrite;

// The calls in a pattern that are no ops. Each takes one pattern, but the last, which takes none.
#define HD_PATTERN_CONSTANT "constant"
#define HD_PATTERN_SCALAR "scalar"
#define HD_PATTERN_ELEMENTWISE "elementwise"

// What a rewrite can ask about tensors: the enumerator, the name, and the fewest and most arguments.
#define HD_QUERIES(X)                                                                                        \
  X(HD_QUERY_SHAPE, "shape", 1, 1)                                                                           \
  X(HD_QUERY_RANK, "rank", 1, 1)                                                                             \
  X(HD_QUERY_TYPE, "typeof", 1, 1)                                                                           \
  X(HD_QUERY_VALUE, "value", 1, 1)                                                                           \
  X(HD_QUERY_HAS_SHAPE, "has_shape", 2, 2)                                                                   \
  X(HD_QUERY_MATCHED, "matched", 1, 1)                                                                       \
  X(HD_QUERY_IS_PRIVATE, "is_private", 0, 0)                                                                 \
  X(HD_QUERY_WOULD_REWRITE, "would_rewrite", 1, 1)                                                           \
  X(HD_QUERY_RULES_PREFER, "rules_prefer", 1, 16)

typedef enum {
#define X(enumerator, name, fewest, most) enumerator,
  HD_QUERIES(X)
#undef X
      HD_NO_QUERY
} hd_query;

hd_query hd_query_called(const char *name);

// Reads what follows the word `rewrite`.
hd_graph_rewrite *hd_parse_rewrite(hd_parser *p);
// Raises unless its patterns are well formed, and all that it calls exists and is given what it takes.
void hd_check_rewrite(hd_context *cx, const hd_library *library, const hd_graph_rewrite *rewrite);
// Text that parses back to the same rewrite.
const char *hd_rewrite_print(hd_context *cx, const hd_graph_rewrite *rewrite);

// The arguments before the first that goes by name.
int hd_operand_count(const hd_syntax *call);

#endif
