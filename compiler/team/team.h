// The devices of one model. Each has models of its own, since distinct models may work at the same time.
#ifndef HEDDLE_TEAM_TEAM_H
#define HEDDLE_TEAM_TEAM_H

#include <pthread.h>
#include <stdatomic.h>

#include "compiler/driver/model.h"

// A GPU has two lanes, each with its own queue and memory, so that one copies while the other computes.
enum { HD_MAX_MEMBERS = 16, HD_MAX_LANES = 2, HD_MAX_SHARE = 1000 };

typedef struct {
  const char *text; // that names it
  int share;        // as the user fixed it, or 0
  const hd_device_info *device;
  hd_model *lanes[HD_MAX_LANES]; // NULL until needed
  _Atomic bool has_failed;
  _Atomic int64_t work;
} hd_member;

// What a lane is loaded from.
typedef struct {
  const char *path;
  hd_model_options options;
} hd_team_origin;

typedef struct hd_team {
  hd_model *model;
  // The first has the paths as they were given, which messages and the cache's keys show. It serves while
  // `folder` is still the working folder.
  hd_team_origin given, absolute;
  const char *folder;
  hd_member members[HD_MAX_MEMBERS];
  int count;
  bool is_streaming;
  int shape_count; // that runs have been divided for
  // What timing found for the latest shape: each member's time for a sample, and the member that was best
  // alone, or -1 if sharing was better.
  int timed_count, lead;
  double each_ms[HD_MAX_MEMBERS];
  pthread_mutex_t lock; // of the notes, and of failing
  char *said;           // every note so far, from malloc
  size_t told;          // how much of that the caller has had
} hd_team;

// Reads the list of devices, and opens none. The first member's text is for the model itself to open.
hd_team *hd_team_create(hd_context *cx, const char *path, const hd_model_options *options);
// Once the model is loaded, opens the devices of a list.
void hd_team_open(hd_context *cx, hd_team *team, hd_model *model);

// An error unless the model has one device. `what` is "tuning" or the like.
hd_status hd_team_check_alone(const hd_team *team, const char *what);

int hd_member_lanes(const hd_member *member);
// As hd_model_compile, on a lane that one thread at a time uses.
hd_status hd_lane_compile(hd_team *team, hd_member *member, int lane, const hd_tensor *inputs,
                          hd_program **out_program);

// The member with the least of these times, among those that have not failed.
int hd_team_fastest(const hd_team *team, const double *ms);
// If the status is a fault of the device and others are left, frees it, gives the device up and returns true.
bool hd_team_survives(hd_team *team, hd_member *member, hd_status status);

// Keeps those of the lines that have not been said. Any thread may call it.
void hd_team_say(hd_team *team, const char *lines);
// Makes what is new the model's notes.
void hd_team_tell(hd_team *team);

#endif
