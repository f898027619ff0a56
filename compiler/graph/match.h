// Matching one rewrite at one node. match.c searches for a way to fit the patterns, match_values.c evaluates
// conditions and builds the replacement, and rewrite.c changes the graph.
#ifndef HEDDLE_GRAPH_MATCH_H
#define HEDDLE_GRAPH_MATCH_H

#include "compiler/graph/graph.h"
#include "compiler/lang/evaluate.h"
#include "compiler/lang/library.h"

struct hd_schedules;

// How a value that is no constant is used.
typedef struct {
  hd_nodes readers; // once for each operand that it is
  bool is_output;
} hd_uses;

typedef struct {
  hd_graph *graph;
  const struct hd_schedules *schedules;         // NULL until the precision is set
  HD_VECTOR(const hd_graph_rewrite *) rewrites; // in the order in which they are tried
  hd_map uses;                                  // from values
  hd_map reusable;                              // the nodes that a replacement built from an op's name

  // For the node that is being tried:
  hd_graph drafts; // what replacements have built; none of it is in the graph
  hd_effort effort;
  int depth;
} hd_rewriting;

// The search backtracks, so what it has found lies in lists that only grow at their heads.
typedef struct hd_named_tensors {
  const char *name;
  hd_value *const *values;
  int count; // 1, unless a `for` defined it
  const struct hd_named_tensors *earlier;
} hd_named_tensors;

typedef struct hd_matched_node {
  const hd_node *node;
  const struct hd_matched_node *earlier;
} hd_matched_node;

typedef struct hd_match {
  hd_scope scope; // first, so that the evaluator's callback finds the rest. Its locals are the numbers.
  hd_rewriting *rewriting;
  const hd_graph_rewrite *rewrite;
  const hd_node *root; // the node whose result is replaced
  const hd_named_tensors *tensors;
  const hd_matched_node *nodes;
  const struct hd_match *asker; // the match whose would_rewrite began this one, or NULL
} hd_match;

typedef struct {
  const hd_graph_rewrite *rewrite;
  hd_value *value; // NULL if no rewrite matches
} hd_replacement;

// What the first rewrite that matches would put in place of the node's result. The graph does not change.
hd_replacement hd_find_replacement(hd_context *cx, hd_rewriting *rewriting, const hd_node *node,
                                   const hd_match *asker);

hd_uses *hd_uses_of(hd_context *cx, hd_rewriting *rewriting, const hd_value *value);

// ---- match_values.c ----

// NULL when absent.
const hd_named_tensors *hd_match_find(const hd_match *match, const char *name);
// The extension of a match's scope: it answers queries, and reads what matched nodes have bound.
bool hd_match_evaluate(const hd_scope *scope, const hd_syntax *syntax, hd_operand *out_value);
// Runs a DEFINE or a FOR.
void hd_match_define(hd_match *match, const hd_clause *clause);
// Builds what a REPLACE gives, and raises unless that can stand for the root's result.
hd_value *hd_match_replacement(const hd_match *match, const hd_clause *clause);
// Whether each number of one equals that of the other. A single number stands for a list of any length.
bool hd_constants_agree(hd_constant a, hd_constant b);

#endif
