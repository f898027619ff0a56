// Networks of attention, for the tests of its schedules.
#ifndef HEDDLE_TESTS_ATTENTION_H
#define HEDDLE_TESTS_ATTENTION_H

#include "tests/support/networks.h"

typedef struct {
  const char *type;
  int heads, queries, keys, depth, columns;
} attention_sizes;

// The op `hide`. Its odd rows see no key before their own number times 40, and so may have whole parts
// masked. With `blanks = true`, some see none at all.
extern const char attention_ops[];

// Five layers: transpose, batch_matmul, hide, softmax and batch_matmul. `use` is a definition and its
// arguments, for all of them as one chain, or NULL for the built-in rules.
test_network attention_network(hd_context *cx, attention_sizes s, const char *use);

// Makes the keys lie with a row for each feature.
void turn_keys(hd_context *cx, test_network *network, attention_sizes s);

// Masks some rows wholly, and adds the layers by which PyTorch gives zeros for those.
void blank_rows(hd_context *cx, test_network *network, attention_sizes s);

// Whether a launch has softmax_matmul's online algorithm.
bool is_joined(hd_context *cx, const workbench *bench, const test_network *network);

// Checks the values, and that softmax_matmul's online algorithm is the last of so many launches.
void check_attention(hd_context *cx, const workbench *bench, const test_network *network, int launches);

#endif
