// The step from version 1 of the schedule language to version 2.
#ifndef HEDDLE_LANG_SCHEDULE_UPGRADE_H
#define HEDDLE_LANG_SCHEDULE_UPGRADE_H

#include "compiler/lang/schedule_file.h"

// The built-in file that has every definition, fact and size that version 1 could name.
#define HD_NAMES_OF_VERSION_1 "library/version1"

// In version 1, `distribute` and `stream` fall back unasked. This makes them ask.
void hd_upgrade_commands(hd_context *cx, const hd_commands *commands);
// Gives records of version 1 the names that built-in rules and params have now. `user_files` may have params
// of the old names, which keep them.
void hd_upgrade_records(hd_context *cx, hd_records records, hd_schedule_files user_files);

#endif
