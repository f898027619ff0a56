// Between pictures and tensors: fitting a picture to a model's input, and seeing an output as a picture.
#ifndef HEDDLE_IO_PREPARE_H
#define HEDDLE_IO_PREPARE_H

#include "io/array.h"
#include "io/picture.h"

typedef enum io_layout { IO_ANY_LAYOUT, IO_NCHW, IO_NHWC } io_layout;
typedef enum io_colours { IO_ANY_COLOURS, IO_RGB, IO_BGR, IO_GREY } io_colours;

// One number for all channels, or three in the model's channel order.
typedef struct io_per_channel {
  int count;
  double values[3];
} io_per_channel;

// A value is (sample * scale - mean) / std, for samples of 0 to 255. Zero is every field's default.
typedef struct io_recipe {
  io_size resize; // with a width of 0, `height` is the shorter side's
  io_size crop;
  io_layout layout;
  io_colours colours;
  bool invert;
  bool imagenet; // supplies whichever of resize, crop, mean and std are not set
  double scale;  // by default 1/255 for a float input, and 1 for an integer one
  io_per_channel mean, std;
  // What the model's file says. It supplies whatever is not set above, unless `imagenet` is.
  hd_picture_info convention;
} io_recipe;

// What was done, for people.
typedef struct io_story {
  char text[512];
} io_story;

// Makes one tensor of the `count` pictures, which have one size and are changed on the way. `shape` has -1
// for a free axis. Where it fixes a larger batch, the pictures repeat.
bool io_prepare(io_picture *pictures, int64_t count, const io_recipe *recipe, hd_dtype type,
                const hd_shape *shape, io_array *out_array, io_story *out_story, io_error *error);

// Multiplies values by `scale`. Of the recipe, the layout and the channel order count.
bool io_picture_from_array(const io_array *array, const io_recipe *recipe, double scale,
                           io_picture *out_picture, io_error *error);

#endif
