// Parsers for the values of flags. Each fills `field`, and returns NULL, or else what it expected.
#ifndef HEDDLE_CLI_VALUES_H
#define HEDDLE_CLI_VALUES_H

#include "heddle/heddle.h"

// Has room for every argument of the command line.
typedef struct word_list {
  const char **items;
  int count;
} word_list;

enum { MOST_COUNTS = 256 };

typedef struct count_list {
  int items[MOST_COUNTS], count;
} count_list;

// "2/3" is index 1 of 3.
typedef struct shard {
  int index, count;
} shard;

typedef const char *value_parser(const char *text, void *field);

value_parser parse_word;      // const char *
value_parser parse_listed;    // word_list
value_parser parse_count;     // int, at least 1
value_parser parse_counts;    // count_list: 1,8,32
value_parser parse_form;      // hd_export_form
value_parser parse_index;     // int, at least 0
value_parser parse_positive;  // double, such as 0.5 or 1/255
value_parser parse_shard;     // shard
value_parser parse_resize;    // io_size: HxW, or N for the shorter side
value_parser parse_crop;      // io_size: HxW, or N for a square
value_parser parse_mean;      // io_per_channel
value_parser parse_std;       // io_per_channel, with no zero
value_parser parse_colours;   // io_colours
value_parser parse_layout;    // io_layout
value_parser parse_shape;     // word_list of [NAME=]SHAPE
value_parser parse_output;    // word_list of [NAME=]FILE
value_parser parse_precision; // hd_precision
value_parser parse_engine;    // hd_engine

// "1x3x224x224", "1..8x1..512" or "scalar".
bool read_range(const char *text, hd_shape_range *out_range);

// `extension` starts with its dot. Case does not matter.
bool has_extension(const char *path, const char *extension);

#endif
