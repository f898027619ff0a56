// The passes of the network phase for graphs that have branches or loops; see flow.h.
#ifndef HEDDLE_GRAPH_VARIABLES_H
#define HEDDLE_GRAPH_VARIABLES_H

#include "compiler/graph/network.h"

// Makes a block's assignments safe to run one after another, by first saving any variable that one of them
// reads and an earlier one writes.
//
//   a = copy(b)         t = copy(a)
//   b = copy(a)    =>   a = copy(b)
//                       b = copy(t)
void hd_save_variables(hd_context *cx, hd_graph *graph);

// Once layouts are chosen: makes a port of each variable, and of each value that another block reads. So they
// are stored, and fusion stops at them. A variable that a loop appends to grows in place.
void hd_separate_blocks(hd_context *cx, hd_network *network);

// Once fusion is decided: has a loop compute a variable's next value in the variable's own memory, where
// nothing reads the old value afterwards.
//
//   next = add(count, 1)    =>   count = add(count, 1)
//   count = copy(next)
void hd_assign_in_place(hd_context *cx, hd_network *network);

#endif
